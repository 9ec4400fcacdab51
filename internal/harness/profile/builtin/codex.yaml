# Codex.
programs: ["@openai/codex"]
env: [OPENAI_API_KEY, OPENAI_BASE_URL, OPENAI_ORGANIZATION, OPENAI_PROJECT, CODEX_API_KEY]
model_hosts: [api.openai.com:443, auth.openai.com:443, chatgpt.com:443]
confined:
  args:
    # Its own sandbox must mount, which Landlock forbids.
    - -c
    - sandbox_mode="danger-full-access"
    # It skips hooks silently until they are trusted. Every hook runs inside the confinement.
    - --dangerously-bypass-hook-trust
  refuse:
    -s read-only: &sandbox its own sandbox cannot start inside this one; leave that out, and use --allow-host to limit its network
    -s workspace-write: *sandbox
    --sandbox read-only: *sandbox
    --sandbox workspace-write: *sandbox
    --approve-for-me: *sandbox
args:
  # Its daemon would run the commands, and may have been started outside.
  - --no-daemon
  # A login shell resets PATH, and so loses the mapped tools.
  - -c
  - allow_login_shell=false
  # After a command, the shell first looks for a refusal, which spares most commands a start of issuer.
  - -c
  - >-
    hooks={
    SessionStart=[{hooks=[{type="command", command="issuer hook"}]}],
    UserPromptSubmit=[{hooks=[{type="command", command="issuer hook"}]}],
    PreToolUse=[{hooks=[{type="command", command="issuer hook"}]}],
    PostToolUse=[{hooks=[{type="command", command="e=$(cat); case $e in *denied*|*EACCES*|*pty?devices*) printf %s \"$e\" | issuer hook;; esac"}]}],
    Stop=[{hooks=[{type="command", command="issuer hook"}]}],
    Interrupt=[{hooks=[{type="command", command="issuer hook"}]}]}
mcp:
  # Each of these changes one key of the user's entry, if they have one. A server gets few of Codex's own variables.
  args:
    - --config=mcp_servers.{name}.command={issuer}
    - --config=mcp_servers.{name}.args=["mcp"]
    - --config=mcp_servers.{name}.env.ISSUER_BROKER={broker}
    # A call may wait for two people and then run for an hour.
    - --config=mcp_servers.{name}.tool_timeout_sec=7200
  servers_key: mcp_servers
  project_files: [.codex/config.toml]
refuse:
  --remote: &elsewhere its commands would run outside this process; leave that out
  --cloud: *elsewhere
  agents: *elsewhere
  queue: *elsewhere
  remote-control: *elsewhere
state:
  variable: CODEX_HOME
  folder: ~/.codex
  settings: ["*.toml", "*.md", hooks.json, agents, hooks, plugins, prompts, rules, skills]
  keep: [config.toml]
  login: [auth.json]
  program_keys: [command, args, notify]
  variable_keys: [env_key]
  model_keys: [OPENAI_BASE_URL, base_url, openai_base_url, chatgpt_base_url]
