# Claude Code.
programs: ["@anthropic-ai/claude-code"]
env: [ANTHROPIC_*, CLAUDE_CODE_*, DISABLE_*, BASH_DEFAULT_TIMEOUT_MS, BASH_MAX_TIMEOUT_MS, MAX_THINKING_TOKENS, MCP_TIMEOUT]
set:
  CLAUDE_CODE_TMPDIR: "{tmp}"
  DISABLE_AUTOUPDATER: "1" # Its installation is not writable.
model_hosts: [api.anthropic.com:443, platform.claude.com:443]
confined:
  # Its own sandbox must mount, which Landlock forbids.
  args: [--settings, '{"sandbox": {"enabled": false}}']
args:
  # Hooks come as a plugin, which no --settings of the user's replaces.
  - --plugin-dir
  - "{files}"
files:
  .claude-plugin/plugin.json: '{"name": "issuer", "description": "Tells the credential issuer of turns and commands"}'
  # After a command, the shell first looks for a refusal, which spares most commands a start of issuer.
  hooks/hooks.json: |
    {"hooks": {
      "SessionStart":       [{"hooks": [{"type": "command", "command": "issuer hook"}]}],
      "UserPromptSubmit":   [{"hooks": [{"type": "command", "command": "issuer hook"}]}],
      "PreToolUse":         [{"hooks": [{"type": "command", "command": "issuer hook"}], "matcher": "Bash"}],
      "PostToolUse":        [{"hooks": [{"type": "command", "command": "e=$(cat); case $e in *denied*|*EACCES*|*pty?devices*) printf %s \"$e\" | issuer hook;; esac"}], "matcher": "Bash"}],
      "PostToolUseFailure": [{"hooks": [{"type": "command", "command": "issuer hook"}]}],
      "Stop":               [{"hooks": [{"type": "command", "command": "issuer hook"}]}],
      "StopFailure":        [{"hooks": [{"type": "command", "command": "issuer hook"}]}],
      "SessionEnd":         [{"hooks": [{"type": "command", "command": "issuer hook"}]}]
    }}
mcp:
  # This adds to the user's servers, and replaces one of the same name. A call may wait for two people and then run for an hour.
  args: ['--mcp-config={"mcpServers": {"{name}": {"command": {issuer}, "args": ["mcp"], "env": {"ISSUER_BROKER": {broker}}, "timeout": 7200000}}}']
  servers_key: mcpServers
  project_files: [.mcp.json]
refuse:
  --bg: &supervisor its background sessions belong to a supervisor that outlives the run; start it in the foreground
  --background: *supervisor
  agents: *supervisor
  attach: *supervisor
  respawn: *supervisor
  --cloud: &elsewhere its commands would run outside this process; leave that out
  --environment: *elsewhere
  --desktop: *elsewhere
  --tmux: *elsewhere
state:
  variable: CLAUDE_CONFIG_DIR
  folder: ~/.claude
  settings: [settings.json, keybindings.json, "*.md", agents, commands, hooks, output-styles, plugins, rules, skills, themes]
  in_home: [.claude.json]
  keep: [.claude.json]
  login: [.credentials.json]
  program_keys: [command, args, apiKeyHelper]
  model_keys: [ANTHROPIC_BASE_URL]
