openapi: 3.0.3
info:
  title: Just-in-time credential issuer
  version: "1"
  description: >-
    reference/api.md has the reasons for refusals and the limits. A later release may add members to any reply,
    so a client must ignore those that it does not know.

paths:
  /v1/sessions:
    post:
      operationId: openSession
      summary: Open a session, or with a turn token a sub-agent's child session.
      description: It needs a DPoP proof unless the agent's provider has allow_bearer.
      security: [{}, {token: []}]
      parameters: [$ref: "#/components/parameters/proof"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [task]
              properties:
                principal_token: {type: string, description: A principal provider's JWT. A child session takes none.}
                agent_token: {type: string, description: An agent provider's JWT.}
                agent_name: {type: string, description: "In place of agent_token, the name of a person's own agent. The principal_token must have been issued to login.client_id."}
                task: {type: string, minLength: 1, maxLength: 1024}
                scope: {$ref: "#/components/schemas/Limits"}
                ttl: {$ref: "#/components/schemas/Duration"}
                seen: {$ref: "#/components/schemas/Names"}
                holder_jkt: {$ref: "#/components/schemas/Thumbprint"}
      responses:
        "201":
          description: The session is open.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [session_id, session_token, expires_at]
                properties:
                  session_id: {type: string}
                  session_token: {type: string}
                  expires_at: {$ref: "#/components/schemas/Time"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/aauth/sessions:
    post:
      operationId: openSignedSession
      summary: Open a session by an AAuth agent's signed request.
      description: Served only if the config has an aauth section. reference/aauth.md says what the signature covers.
      parameters:
        - {name: Signature-Key, in: header, required: true, schema: {type: string}, description: An agent token or a person token.}
        - {name: Signature-Input, in: header, required: true, schema: {type: string}}
        - {name: Signature, in: header, required: true, schema: {type: string}}
        - {name: Content-Digest, in: header, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [task]
              properties:
                principal_token: {type: string, description: "A principal provider's JWT, if an agent token signs."}
                agent_token: {type: string, description: "The AAuth agent token of the same key, if a person token signs."}
                request_id: {type: string, description: Tells apart requests that are otherwise the same.}
                task: {type: string, minLength: 1, maxLength: 1024}
                scope: {$ref: "#/components/schemas/Limits"}
                ttl: {$ref: "#/components/schemas/Duration"}
                seen: {$ref: "#/components/schemas/Names"}
                holder_jkt: {$ref: "#/components/schemas/Thumbprint"}
      responses:
        "201":
          description: The session is open.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [session_id, session_token, expires_at]
                properties:
                  session_id: {type: string}
                  session_token: {type: string}
                  expires_at: {$ref: "#/components/schemas/Time"}
        "401":
          description: The signature, or its token, is not accepted.
          headers:
            Signature-Error: {required: true, schema: {type: string}}
            AAuth-Requirement: {schema: {type: string}}
          content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
        default:
          description: A refusal, whose error is one of the API's reasons.
          headers: {Retry-After: {schema: {type: integer, minimum: 1}}}
          content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}

  /v1/sessions/{id}:
    get:
      operationId: getSession
      summary: Read a session, live or ended, with its session token.
      security: [token: []]
      parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/proof"]
      responses:
        "200":
          description: The session, with its own leases and its descendants'.
          content: {application/json: {schema: {$ref: "#/components/schemas/Session"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/sessions/{id}/turns:
    post:
      operationId: openTurn
      summary: Open the next turn with the session token, which ends the turn before.
      security: [token: []]
      parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/proof"]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                intent: {$ref: "#/components/schemas/Limits"}
                holder_jkt: {$ref: "#/components/schemas/Thumbprint"}
                ref: {type: string, maxLength: 512, description: "A link to the prompt, or its id."}
                seen: {$ref: "#/components/schemas/Names"}
                turn: {type: integer, description: The next turn's number. It makes the request safe to repeat.}
      responses:
        "201":
          description: The turn is open.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [turn, turn_token, expires_at]
                properties:
                  turn: {type: integer, minimum: 1}
                  turn_token: {type: string}
                  conflicting_leases:
                    type: array
                    items: {$ref: "#/components/schemas/Lease"}
                    description: Leases that may still work, and that the policy would refuse under the labels in seen.
                  expires_at: {$ref: "#/components/schemas/Time"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/sessions/{id}/turns/{n}/end:
    post:
      operationId: endTurn
      summary: End a turn, with the session token or that turn's.
      security: [token: []]
      parameters:
        - $ref: "#/components/parameters/id"
        - {name: "n", in: path, required: true, schema: {type: integer, minimum: 1}}
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/proof"
      responses:
        "200": {$ref: "#/components/responses/Ended"}
        "202": {$ref: "#/components/responses/Ending"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/sessions/{id}/complete:
    post:
      operationId: completeSession
      summary: End a session, with its session token.
      security: [token: []]
      parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/wait", $ref: "#/components/parameters/proof"]
      responses:
        "200": {$ref: "#/components/responses/Ended"}
        "202": {$ref: "#/components/responses/Ending"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/sessions/{id}/approvals:
    get:
      operationId: listQuestions
      summary: List the calls that wait for the principal's consent, with the session token.
      description: It lists what this session's scope or intent asks, for its own calls and its descendants'. It never lists a policy's @approval.
      security: [token: []]
      parameters:
        - $ref: "#/components/parameters/id"
        - name: wait
          in: query
          description: How long to wait for a question if there is none. Not at all by default, and never longer than 1m.
          schema: {$ref: "#/components/schemas/Duration"}
        - $ref: "#/components/parameters/proof"
      responses:
        "200":
          description: The questions, oldest first.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [approvals]
                properties:
                  approvals: {type: array, items: {$ref: "#/components/schemas/Question"}}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/sessions/{id}/approvals/{approval_id}:
    post:
      operationId: answerQuestion
      summary: Answer a question, with the session token. The first answer stands, and may be repeated.
      security: [token: []]
      parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/approval", $ref: "#/components/parameters/proof"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [decision]
              properties:
                decision: {type: string, enum: [approve, deny]}
                for: {type: string, enum: [call, turn], description: What a yes covers; call by default. A no is always for the call.}
      responses:
        "200":
          description: The question, as it now is.
          content: {application/json: {schema: {$ref: "#/components/schemas/Question"}}}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
    delete:
      operationId: withdrawQuestion
      summary: Cancel a question that waits, or end a yes, with the session token. Leases run on. It is safe to repeat.
      security: [token: []]
      parameters: [$ref: "#/components/parameters/id", $ref: "#/components/parameters/approval", $ref: "#/components/parameters/proof"]
      responses:
        "200":
          description: The question, as it now is.
          content: {application/json: {schema: {$ref: "#/components/schemas/Question"}}}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/login:
    get:
      operationId: describeLogin
      summary: Ask how people sign in.
      responses:
        "200":
          description: The client for principals and, if they can sign in, the one for admins.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [url, principal]
                properties:
                  url: {type: string, description: The issuer's own.}
                  principal: {$ref: "#/components/schemas/LoginClient"}
                  admin: {$ref: "#/components/schemas/LoginClient"}
        "404": {$ref: "#/components/responses/Refused"}

  /v1/login/harness:
    get:
      operationId: describeHarness
      summary: Read what a run would otherwise take from a config file.
      security: [login: []]
      responses:
        "200":
          description: The caller's name, the tool map and the actions.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [principal, idle_timeout, actions]
                properties:
                  principal: {type: string}
                  idle_timeout: {$ref: "#/components/schemas/Duration"}
                  tool_map: {type: string, description: "A tool map in YAML, without agents."}
                  actions:
                    type: object
                    additionalProperties:
                      type: object
                      additionalProperties: false
                      required: [backend]
                      properties:
                        backend: {type: string}
                        args: {type: array, items: {type: string}}
                        server_tool: {type: boolean, description: It stands for a tool of an MCP server behind the issuer.}
                        git_origin: {type: string, description: Where git uses its credential.}
                        git_forge: {type: string, description: The forge that git reaches through its gateway.}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/actions:
    get:
      operationId: listActions
      summary: List what a turn token's scope and intent leave room for. Policy may still refuse a call.
      security: [token: []]
      parameters: [$ref: "#/components/parameters/proof"]
      responses:
        "200":
          description: The actions, by name.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [actions]
                properties:
                  actions: {type: array, items: {$ref: "#/components/schemas/Action"}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "409": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}

  /mcp:
    post:
      operationId: mcp
      summary: Send one message of the Model Context Protocol. The tools are the actions that a turn token could be allowed.
      description: reference/mcp.md describes the tools and their results. With login.mcp, the token may also be an access token of the login provider, as Bearer. GET and DELETE are answered with 405.
      security: [token: []]
      parameters:
        - $ref: "#/components/parameters/proof"
        - {name: MCP-Protocol-Version, in: header, schema: {type: string}}
        - {name: Mcp-Session-Id, in: header, schema: {type: string}, description: "What initialize returned, before version 2026-07-28."}
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, additionalProperties: true, description: One JSON-RPC message.}
      responses:
        "200":
          description: Events that end with the JSON-RPC response.
          headers:
            Mcp-Session-Id: {schema: {type: string}, description: In the reply to initialize.}
          content:
            text/event-stream: {}
        "202": {description: A notification or a response was taken.}
        "400": {description: "The message is malformed, or breaks a rule of the protocol's version."}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {description: "The session id is another session's, or the method is unknown."}
        "413": {$ref: "#/components/responses/Refused"}
        "415": {description: The body is not application/json.}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}

  /oauth/token:
    post:
      operationId: exchange
      summary: Exchange a turn or action token (RFC 8693).
      parameters: [$ref: "#/components/parameters/proof"]
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              description: An empty parameter is absent, and an unknown one is ignored.
              additionalProperties: true
              required: [grant_type, subject_token, subject_token_type]
              properties:
                grant_type: {type: string, enum: ["urn:ietf:params:oauth:grant-type:token-exchange"]}
                subject_token: {type: string}
                subject_token_type: {type: string, enum: ["urn:ietf:params:oauth:token-type:jwt", "urn:jit-issuer:token-type:action"]}
                requested_token_type: {type: string, description: "urn:jit-issuer:token-type:action for an action token; absent for the credential."}
                authorization_details: {type: string, description: With a turn token. A JSON list of exactly one Call.}
                call_id: {type: string, maxLength: 128, description: With a turn token. The id of the tool call.}
                ttl: {type: string, description: "With a turn token. The lease's life, as a Duration."}
                holder_jkt: {type: string, description: For an action token. The Thumbprint of the key that will redeem it.}
                wait: {type: string, description: "How long to wait for an approval or a consent, as a Duration. None by default."}
                approval_id: {type: string, description: "With wait. What the call is known to wait for; if it waits for another, the reply comes at once."}
                command: {type: string, maxLength: 1024, description: "The agent's word for what it will run, in 1024 bytes at most. It decides nothing."}
                tool_call_id: {type: string, maxLength: 200, description: "The agent's word for the model's tool call, in 200 bytes at most. It decides nothing."}
      responses:
        "200":
          description: An action token, or a credential.
          content: {application/json: {schema: {$ref: "#/components/schemas/Exchanged"}}}
        "400": {$ref: "#/components/responses/Refused"}
        "403": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Later"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}

  /oauth/revoke:
    post:
      operationId: release
      summary: Release a credential (RFC 7009). Holding it is enough.
      parameters: [$ref: "#/components/parameters/wait"]
      requestBody: {$ref: "#/components/requestBodies/Token"}
      responses:
        "200":
          description: The lease has ended, or the token is unknown.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                properties:
                  caveat: {type: string, description: Why the credential may still work.}
        "400": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}

  /oauth/introspect:
    post:
      operationId: introspect
      summary: Ask whether a token backend's token may be used now (RFC 7662).
      security: [service: []]
      requestBody: {$ref: "#/components/requestBodies/Token"}
      responses:
        "200":
          description: Only active, unless the token is live and of the caller's own backend.
          content: {application/json: {schema: {$ref: "#/components/schemas/Introspection"}}}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "413": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/admin/sessions:
    get:
      operationId: listSessions
      summary: List sessions.
      security: [admin: []]
      parameters:
        - {name: state, in: query, schema: {type: string, enum: [active, ended]}}
        - {name: action, in: query, schema: {type: string}, description: Sessions that have had a lease of this action.}
        - $ref: "#/components/parameters/principal"
        - $ref: "#/components/parameters/agent"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: One page, newest first.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [sessions]
                properties:
                  sessions: {type: array, items: {$ref: "#/components/schemas/Session"}}
                  next: {$ref: "#/components/schemas/Next"}
                  warning: {$ref: "#/components/schemas/NameWarning"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/admin/leases:
    get:
      operationId: listLeases
      summary: List leases.
      security: [admin: []]
      parameters:
        - {name: state, in: query, schema: {type: string}, description: "pending, active, revoking or ended, or several with commas between."}
        - {name: session, in: query, schema: {type: string}, description: A session and its descendants.}
        - {name: action, in: query, schema: {type: string}}
        - {name: backend, in: query, schema: {type: string}}
        - $ref: "#/components/parameters/principal"
        - $ref: "#/components/parameters/agent"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: One page, newest first.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [leases]
                properties:
                  leases: {type: array, items: {$ref: "#/components/schemas/Lease"}}
                  next: {$ref: "#/components/schemas/Next"}
                  warning: {$ref: "#/components/schemas/NameWarning"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/admin/audit:
    get:
      operationId: listAudit
      summary: Read the audit log.
      security: [admin: []]
      parameters:
        - {name: session, in: query, schema: {type: string}}
        - {name: lease, in: query, schema: {type: string}}
        - {name: action, in: query, schema: {type: string}}
        - {name: event, in: query, schema: {type: string}, description: "An event, or refused for denied, approval.denied, consent.denied and lease.failed."}
        - {name: since, in: query, schema: {type: string}, description: "A Time; a date in UTC, perhaps with a time of day (2026-01-31 09:00); or how long ago, as a Duration or in days (7d)."}
        - {name: until, in: query, schema: {type: string}, description: "As since, and not before it. A Time is excluded; a date takes in the whole day, minute or second that it names."}
        - $ref: "#/components/parameters/principal"
        - $ref: "#/components/parameters/agent"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: One page, newest first.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [records]
                properties:
                  records: {type: array, items: {$ref: "#/components/schemas/AuditRecord"}}
                  next: {$ref: "#/components/schemas/Next"}
                  warning: {$ref: "#/components/schemas/NameWarning"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/admin/approvals:
    get:
      operationId: listApprovals
      summary: List requests for approval. An approver who is no admin sees only those that they may decide.
      security: [admin: []]
      parameters:
        - {name: state, in: query, schema: {type: string, enum: [pending, approved, denied, cancelled, expired, all], default: pending}}
        - {name: session, in: query, schema: {type: string}}
        - {name: action, in: query, schema: {type: string}}
        - $ref: "#/components/parameters/principal"
        - $ref: "#/components/parameters/agent"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: One page, newest first. A page that is short, or empty, may still have a next.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [approvals]
                properties:
                  approvals: {type: array, items: {$ref: "#/components/schemas/Approval"}}
                  next: {$ref: "#/components/schemas/Next"}
                  warning: {$ref: "#/components/schemas/NameWarning"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/admin/approvals/{id}:
    post:
      operationId: decideApproval
      summary: Approve or deny a request. The first decision stands, and its author may repeat it.
      security: [admin: []]
      parameters: [$ref: "#/components/parameters/id"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [decision]
              properties:
                decision: {type: string, enum: [approve, deny]}
                reason: {type: string, maxLength: 1024, description: For the audit log. The agent is told a denial's.}
      responses:
        "200":
          description: The request, as decided.
          content: {application/json: {schema: {$ref: "#/components/schemas/Approval"}}}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/admin/me:
    get:
      operationId: describeAdmin
      summary: Ask which admin or approver a token proves.
      security: [admin: []]
      responses:
        "200":
          description: The caller's name.
          content:
            application/json:
              schema: {type: object, additionalProperties: false, required: [name], properties: {name: {type: string}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/admin/blocks:
    get:
      operationId: listBlocks
      summary: List the blocks in force.
      security: [admin: []]
      parameters:
        - $ref: "#/components/parameters/principal"
        - $ref: "#/components/parameters/agent"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: One page, newest first.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [blocks]
                properties:
                  blocks: {type: array, items: {$ref: "#/components/schemas/Block"}}
                  next: {$ref: "#/components/schemas/Next"}
                  warning: {$ref: "#/components/schemas/NameWarning"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/admin/blocks/{id}:
    delete:
      operationId: unblock
      summary: Lift a block. It revives nothing.
      security: [admin: []]
      parameters: [$ref: "#/components/parameters/id"]
      responses:
        "204": {description: The block is lifted.}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/admin/revocations:
    post:
      operationId: revoke
      summary: End all that one target has.
      security: [admin: []]
      parameters: [$ref: "#/components/parameters/wait"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: Name exactly one of session, lease, principal, agent and all.
              additionalProperties: false
              required: [reason]
              properties:
                session: {type: string}
                lease: {type: string}
                principal: {type: string}
                agent: {type: string}
                all: {type: boolean}
                reason: {type: string, minLength: 1, maxLength: 1024}
                block: {type: string, description: "How long to refuse new sessions, as a Duration: 1h by default for a principal or an agent, and 0s for all."}
                force: {type: boolean, description: Accept a principal or an agent that has never had a session.}
      responses:
        "200": {$ref: "#/components/responses/Ended"}
        "202": {$ref: "#/components/responses/Ending"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/admin/accounts:
    get:
      operationId: listAccounts
      summary: List the personal accounts that have ever been connected.
      security: [admin: []]
      parameters:
        - $ref: "#/components/parameters/principal"
        - {name: backend, in: query, schema: {type: string}}
        - {name: state, in: query, schema: {$ref: "#/components/schemas/AccountState"}}
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: One page, by principal and backend.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [accounts]
                properties:
                  accounts: {type: array, items: {$ref: "#/components/schemas/Account"}}
                  next: {$ref: "#/components/schemas/Next"}
                  warning: {$ref: "#/components/schemas/NameWarning"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}

  /v1/admin/disconnections:
    post:
      operationId: disconnect
      summary: Disconnect one or all of a principal's accounts.
      security: [admin: []]
      parameters: [$ref: "#/components/parameters/wait"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [principal, reason]
              properties:
                principal: {type: string, minLength: 1}
                backend: {type: string, minLength: 1, description: "Without it, every account of the principal."}
                reason: {type: string, minLength: 1, maxLength: 1024}
      responses:
        "200":
          description: Every account is disconnected, and its leases have ended. A grant or key with a caveat may work all the same.
          content: {application/json: {schema: {$ref: "#/components/schemas/Disconnections"}}}
        "202":
          description: A lease has not ended or a provider has not answered yet, or the principal has connected again. Repeat the request.
          content: {application/json: {schema: {$ref: "#/components/schemas/Disconnections"}}}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Later"}

  /.well-known/oauth-authorization-server:
    get:
      operationId: metadata
      summary: Describe the OAuth endpoints (RFC 8414).
      responses: {"200": {$ref: "#/components/responses/Metadata"}}

  /.well-known/openid-configuration:
    get:
      operationId: openidMetadata
      summary: The same document, where OpenID clients look for it.
      responses: {"200": {$ref: "#/components/responses/Metadata"}}

  /.well-known/oauth-protected-resource/mcp:
    get:
      operationId: resourceMetadata
      summary: Say where an MCP client gets a token (RFC 9728), if the config has login.mcp.
      responses:
        "200": {$ref: "#/components/responses/ResourceMetadata"}
        "404": {$ref: "#/components/responses/Refused"}

  /.well-known/oauth-protected-resource:
    get:
      operationId: rootResourceMetadata
      summary: The same document, where some MCP clients look for it.
      responses:
        "200": {$ref: "#/components/responses/ResourceMetadata"}
        "404": {$ref: "#/components/responses/Refused"}

  /.well-known/aauth-resource.json:
    get:
      operationId: aauthMetadata
      summary: The AAuth resource's metadata, if the config has an aauth section.
      responses:
        "200":
          description: What a signed request needs.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [issuer, access_mode, additional_signature_components, signature_window]
                properties:
                  issuer: {type: string}
                  access_mode: {type: string, enum: [agent-token, person-token]}
                  additional_signature_components: {$ref: "#/components/schemas/Names"}
                  signature_window: {type: integer}

  /.well-known/jwks.json:
    get:
      operationId: jwks
      summary: List the public keys that verify the issuer's tokens.
      responses:
        "200":
          description: A JWK set (RFC 7517).
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [keys]
                properties:
                  keys:
                    type: array
                    items:
                      type: object
                      additionalProperties: false
                      required: [kty, kid]
                      properties:
                        kty: {type: string}
                        kid: {type: string}
                        use: {type: string}
                        alg: {type: string}
                        crv: {type: string}
                        x: {type: string}
                        "y": {type: string}

  /healthz:
    get:
      operationId: health
      summary: Ask whether the process runs.
      responses: {"200": {$ref: "#/components/responses/OK"}}

  /readyz:
    get:
      operationId: readiness
      summary: Ask whether the replica should get traffic.
      responses:
        "200": {$ref: "#/components/responses/OK"}
        "503": {$ref: "#/components/responses/Later"}

  /metrics:
    get:
      operationId: metrics
      summary: Read the metrics.
      security: [{}, {scraper: []}]
      responses:
        "200":
          description: Prometheus's text format.
          content: {text/plain: {schema: {type: string}}}
        "401": {description: The metrics token is missing or wrong.}

components:
  securitySchemes:
    scraper: {type: http, scheme: bearer, description: "The token in telemetry.metrics_token_file, if that is set."}
    token:
      type: apiKey
      in: header
      name: Authorization
      description: DPoP TOKEN for a session or turn token, or Bearer TOKEN if it is bound to no key.
    admin: {type: http, scheme: bearer, description: An admin provider's JWT.}
    login: {type: http, scheme: bearer, description: A principal's JWT that was issued to login.client_id.}
    service: {type: http, scheme: basic, description: A token backend's name and its introspection secret.}

  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
    approval: {name: approval_id, in: path, required: true, schema: {type: string}}
    proof: {name: DPoP, in: header, schema: {type: string}, description: A new RFC 9449 proof by the key that the token is bound to.}
    wait:
      name: wait
      in: query
      description: How long to wait for the leases to end; 5s by default, and never longer than 1m.
      schema: {$ref: "#/components/schemas/Duration"}
    principal: {name: principal, in: query, schema: {type: string}}
    agent: {name: agent, in: query, schema: {type: string}}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
    cursor: {name: cursor, in: query, schema: {type: string}, description: The next of the page before.}

  requestBodies:
    Token:
      required: true
      content:
        application/x-www-form-urlencoded:
          schema:
            type: object
            additionalProperties: true
            required: [token]
            properties:
              token: {type: string, description: The access_token of the exchange's reply.}
              token_type_hint: {type: string, description: Ignored.}
              wait: {type: string, description: "For a release, in place of the query's wait."}

  responses:
    Refused:
      description: A refusal.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    ResourceMetadata:
      description: The MCP server as an OAuth protected resource.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [resource, authorization_servers, bearer_methods_supported]
            properties:
              resource: {type: string}
              authorization_servers: {$ref: "#/components/schemas/Names"}
              bearer_methods_supported: {$ref: "#/components/schemas/Names"}
              scopes_supported: {$ref: "#/components/schemas/Names"}
    Unauthorized:
      description: The token, proof or secret is not accepted.
      headers: {WWW-Authenticate: {required: true, schema: {type: string}}}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Later:
      description: The same request may succeed after Retry-After seconds.
      headers: {Retry-After: {required: true, schema: {type: integer, minimum: 1}}}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Ended:
      description: The end is recorded, and every lease has ended. One with a caveat may work all the same.
      content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}
    Ending:
      description: The end is recorded, and a sweep or a lease has not ended yet. Repeat the request to follow it.
      content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}
    OK:
      description: All is well.
      content:
        application/json:
          schema: {type: object, additionalProperties: false, required: [status], properties: {status: {type: string, enum: [ok]}}}
    Metadata:
      description: The issuer's metadata.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [issuer, token_endpoint, revocation_endpoint, introspection_endpoint, jwks_uri, response_types_supported]
            properties:
              issuer: {type: string}
              token_endpoint: {type: string}
              revocation_endpoint: {type: string}
              introspection_endpoint: {type: string}
              jwks_uri: {type: string}
              grant_types_supported: {$ref: "#/components/schemas/Names"}
              response_types_supported: {$ref: "#/components/schemas/Names"}
              token_endpoint_auth_methods_supported: {$ref: "#/components/schemas/Names"}
              revocation_endpoint_auth_methods_supported: {$ref: "#/components/schemas/Names"}
              introspection_endpoint_auth_methods_supported: {$ref: "#/components/schemas/Names"}
              dpop_signing_alg_values_supported: {$ref: "#/components/schemas/Names"}
              authorization_details_types_supported: {$ref: "#/components/schemas/Names"}

  schemas:
    LoginClient:
      type: object
      additionalProperties: false
      required: [provider, client_id, redirect_uris, prompt]
      properties:
        provider: {type: string, description: The provider's OpenID Connect issuer.}
        client_id: {type: string}
        published_secret: {type: string}
        scopes: {type: array, items: {type: string}, description: What to ask for beside openid.}
        resource: {type: string, description: "The audience of the access token that proves the person. Without it, the ID token does."}
        redirect_uris: {type: array, items: {type: string}}
        prompt: {type: string, enum: [consent, login, select_account]}
    Time: {type: string, format: date-time}
    Duration: {type: string, description: A number and a unit., example: 90s}
    Names: {type: array, items: {type: string}}
    Next: {type: string, description: The cursor of the following page. The last page has none.}
    Thumbprint: {type: string, pattern: "^([A-Za-z0-9_-]{43})?$", description: The RFC 7638 hash of the next holder's key; by default the caller's.}
    Value:
      oneOf: [type: string, type: integer, type: boolean]
    Args:
      type: object
      additionalProperties:
        oneOf:
          - $ref: "#/components/schemas/Value"
          - {type: array, items: {$ref: "#/components/schemas/Value"}}
    Call:
      type: object
      additionalProperties: false
      required: [type]
      properties:
        type: {type: string, description: The action's name.}
        args: {$ref: "#/components/schemas/Args"}
    Limits:
      type: array
      description: A scope or an intent. An absent list or argument is unconstrained; an empty list allows nothing.
      maxItems: 256
      items:
        type: object
        additionalProperties: false
        required: [type]
        properties:
          type: {type: string}
          args: {$ref: "#/components/schemas/Args"}
          max_calls: {type: integer, minimum: 0}
          ask: {type: boolean, description: A call that matches this entry needs the principal's yes.}
    AgentSays:
      type: object
      description: The agent's own account of a call, without its obvious secrets. Nothing holds the agent to it.
      additionalProperties: false
      properties:
        command: {type: string}
        tool_call_id: {type: string}

    Tool:
      type: string
      description: The name of the MCP tool, if the issuer itself makes the call. The agent then gets no credential.

    Input:
      type: string
      description: >-
        The text of a JSON object with a tool call's free parts, such as its SQL. The agent wrote it. A yes covers only this
        input, so show all of it. A question has it only while it waits.

    Error:
      type: object
      additionalProperties: false
      required: [error, error_description, reason]
      properties:
        error: {type: string, description: The RFCs' code.}
        error_description: {type: string, pattern: '^[ !#-\[\]-~]+$', description: A sentence that a model or a person can act on.}
        reason: {type: string, description: "Stable, and listed in reference/api.md."}
        rules: {$ref: "#/components/schemas/Names"}
        approval_id: {type: string}
        interval: {type: integer, description: Seconds between polls for an approval.}
        consent: {type: boolean, description: "The approval_id is a question for the session's front end, and not a request to an approver."}
        connect_url: {type: string, description: "With the reason account_not_connected. The page at which the principal connects their account."}

    Problem:
      type: object
      additionalProperties: false
      required: [error, detail]
      properties:
        error: {type: string}
        detail: {type: string}
    Action:
      type: object
      additionalProperties: false
      required: [name, ttl, max_ttl, schema]
      properties:
        name: {type: string}
        description: {type: string}
        labels: {$ref: "#/components/schemas/Names"}
        ttl: {$ref: "#/components/schemas/Duration"}
        max_ttl: {$ref: "#/components/schemas/Duration"}
        schema: {type: object, additionalProperties: true, description: The JSON Schema of its args.}
        backend: {type: string, description: The name of its backend.}
        ask: {type: boolean, description: Some call of it would need the principal's yes.}

    Exchanged:
      type: object
      additionalProperties: false
      required: [access_token, token_type, issued_token_type, expires_in, expires_at, authorization_details]
      properties:
        access_token: {type: string, minLength: 1, description: "The token itself, or the credential as base64url JSON. It releases the lease."}
        token_type: {type: string, enum: [Bearer, DPoP, N_A]}
        issued_token_type:
          type: string
          enum: ["urn:ietf:params:oauth:token-type:access_token", "urn:jit-issuer:token-type:credential", "urn:jit-issuer:token-type:action"]
        expires_in: {type: integer, minimum: 1}
        expires_at: {$ref: "#/components/schemas/Time"}
        valid_until: {$ref: "#/components/schemas/Time"}
        lease_id: {type: string}
        authorization_details: {type: array, minItems: 1, maxItems: 1, items: {$ref: "#/components/schemas/Call"}}
        consent_id: {type: string, description: The question whose yes the lease rests on.}
        backend_type: {type: string}
        connection: {type: object, additionalProperties: {type: string}, description: Where to use the credential.}
        delivery:
          type: object
          description: How the credential reaches an unchanged tool, if its backend says. The keys within are names of variables.
          additionalProperties: false
          properties:
            settings: {type: object, additionalProperties: {type: string}, description: Values that hold no secret. An empty one is not set.}
            secrets: {type: object, additionalProperties: {type: string}}
            files: {type: object, additionalProperties: {type: string}, description: The texts of private files. Each variable is set to its file's path.}
            addresses: {type: array, items: {type: string}, description: "URLs, or HOST:PORT, that the tool connects to."}
            git_origin: {type: string, description: The one origin to which git may send the secret as its password.}
            git_route:
              type: object
              description: Git is to reach the repositories below `forge` through the URL `gateway`.
              additionalProperties: false
              required: [forge, gateway, repositories]
              properties:
                forge: {type: string}
                gateway: {type: string}
                repositories: {type: array, items: {type: string}, description: Those that the lease is for.}
        credential:
          type: object
          description: The built-in backends use these fields. Others may add their own.
          additionalProperties: {type: string}
          properties:
            token: {type: string}
            username: {type: string}
            password: {type: string}
            access_key_id: {type: string}
            secret_access_key: {type: string}
            session_token: {type: string}

    Introspection:
      type: object
      additionalProperties: false
      required: [active]
      properties:
        active: {type: boolean}
        token_type: {type: string}
        iss: {type: string}
        sub: {type: string}
        aud: {type: string}
        client_id: {type: string}
        act: {$ref: "#/components/schemas/Actor"}
        jti: {type: string, description: The lease's id.}
        iat: {type: integer}
        exp: {type: integer}
        sid: {type: string}
        turn: {type: integer}
        authorization_details: {type: array, items: {$ref: "#/components/schemas/Call"}}
    Actor:
      type: object
      description: An agent, with a sub-agent's parent nested inside.
      additionalProperties: false
      required: [sub]
      properties:
        sub: {type: string}
        act: {$ref: "#/components/schemas/Actor"}

    Receipt:
      type: object
      additionalProperties: false
      required: [all_dead_by, leases]
      properties:
        all_dead_by:
          type: string
          format: date-time
          nullable: true
          description: >-
            Null if no time can be promised: there is a caveat, a sweep is under way, a lease that has not ended is omitted,
            or one is past its valid_until and may still have connections open.
        leases: {type: array, items: {$ref: "#/components/schemas/Lease"}}
        leases_omitted: {type: integer, description: Leases that did not fit. Those that may still work are listed in preference.}
        caveat: {type: string, description: What is unknown about credentials that the store has no record of.}
        sessions_ended: {type: integer, description: After an admin's revocation.}
        block: {$ref: "#/components/schemas/Block"}
        warning: {$ref: "#/components/schemas/NameWarning"}

    Lease:
      type: object
      additionalProperties: false
      required: [lease_id, action, state, valid_until, session_id, turn, call_id, principal, agent, backend, created_at, expires_at]
      properties:
        lease_id: {type: string}
        action: {type: string}
        args: {$ref: "#/components/schemas/Args"}
        state: {type: string, enum: [pending, active, revoking, ended]}
        how: {type: string, enum: [verified, accepted, expired]}
        error: {type: string, description: Why it has not ended yet.}
        caveat: {type: string, description: "Why its credential may still work, though it has ended."}
        session_id: {type: string}
        turn: {type: integer}
        call_id: {type: string}
        principal: {type: string}
        agent: {type: string}
        backend: {type: string}
        credential_name: {type: string, description: The backend's own name for the credential.}
        consent_id: {type: string, description: The question whose yes it rests on.}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {$ref: "#/components/schemas/Time"}
        valid_until: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
        end_reason: {type: string}

    Session:
      type: object
      additionalProperties: false
      required: [session_id, state, principal, agent, task, turn, turn_open, seen, created_at, expires_at]
      properties:
        session_id: {type: string}
        parent_id: {type: string}
        state: {type: string, enum: [active, ended]}
        principal: {type: string}
        agent: {type: string}
        task: {type: string}
        scope: {$ref: "#/components/schemas/Limits"}
        turn: {type: integer, description: "The latest turn's number, or 0."}
        turn_open: {type: boolean}
        seen: {$ref: "#/components/schemas/Names"}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
        end_reason: {type: string}
        leases: {type: array, items: {$ref: "#/components/schemas/Lease"}, description: Left out of an admin's listing.}
        leases_omitted: {type: integer, description: "Leases that did not fit, as in a receipt."}

    Approval:
      type: object
      description: One call's request for a person's agreement. Its task, ref, call_id and args are an agent's or a front end's words.
      additionalProperties: false
      required: [id, state, principal, agent, session_id, task, turn, call_id, action, backend, grant, ttl, created_at, expires_at, url]
      properties:
        id: {type: string}
        state: {type: string, enum: [pending, approved, denied, cancelled, expired]}
        principal: {type: string}
        agent: {type: string}
        parent_agents: {$ref: "#/components/schemas/Names"}
        session_id: {type: string}
        task: {type: string}
        turn: {type: integer}
        ref: {type: string}
        call_id: {type: string}
        action: {type: string}
        args: {$ref: "#/components/schemas/Args"}
        seen: {$ref: "#/components/schemas/Names"}
        rules: {$ref: "#/components/schemas/Names"}
        backend: {type: string}
        grant: {type: object, additionalProperties: true, description: "What the credential could do, in the backend's terms."}
        ttl: {$ref: "#/components/schemas/Duration"}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {$ref: "#/components/schemas/Time"}
        decided_at: {$ref: "#/components/schemas/Time"}
        by: {type: string}
        reason: {type: string}
        cause: {type: string, description: "Why it was cancelled. If by is set too, that person had said yes."}
        agent_says: {$ref: "#/components/schemas/AgentSays"}
        tool: {$ref: "#/components/schemas/Tool"}
        input: {$ref: "#/components/schemas/Input"}
        url: {type: string, description: Its page in the console.}

    Question:
      type: object
      description: One call's request for its principal's consent. Its call_id, args and agent_says are the agent's words.
      additionalProperties: false
      required: [id, state, agent, session_id, turn, call_id, action, backend, grant, ttl, created_at, expires_at]
      properties:
        id: {type: string}
        state: {type: string, enum: [pending, approved, denied, cancelled, expired]}
        for: {type: string, enum: [call, turn], description: What the yes covers.}
        agent: {type: string, description: "The agent that made the call, which may be a sub-agent."}
        session_id: {type: string, description: That agent's session.}
        turn: {type: integer}
        call_id: {type: string}
        action: {type: string}
        args: {$ref: "#/components/schemas/Args"}
        description: {type: string, description: The action's.}
        backend: {type: string}
        grant: {description: "What the credential could do, in the backend's terms."}
        ttl: {$ref: "#/components/schemas/Duration"}
        agent_says: {$ref: "#/components/schemas/AgentSays"}
        tool: {$ref: "#/components/schemas/Tool"}
        input: {$ref: "#/components/schemas/Input"}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {$ref: "#/components/schemas/Time"}
        cause: {type: string, description: Why it was cancelled.}

    NameWarning:
      type: string
      description: Set if the principal or agent has no session on record, on an empty listing or a forced revocation. It suggests similar names.

    Block:
      type: object
      additionalProperties: false
      required: [id, reason, by, created_at, expires_at]
      properties:
        id: {type: string}
        principal: {type: string}
        agent: {type: string}
        all: {type: boolean}
        reason: {type: string}
        by: {type: string}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {$ref: "#/components/schemas/Time"}

    AccountState: {type: string, enum: [connected, lost, disconnecting, disconnected]}

    Account:
      type: object
      additionalProperties: false
      required: [principal, backend, state, since]
      properties:
        principal: {type: string}
        backend: {type: string}
        state: {$ref: "#/components/schemas/AccountState"}
        since: {$ref: "#/components/schemas/Time"}
        scope: {type: string, description: What the provider says that it granted.}
        error: {type: string, description: "Why it is lost, or why the last request to its provider failed."}
        caveat: {type: string, description: Why the grant or key of a disconnected account may live on.}

    Disconnections:
      type: object
      additionalProperties: false
      required: [disconnections]
      properties:
        disconnections:
          type: array
          description: Empty for a principal who has had a session, and has never connected an account.
          items:
            type: object
            additionalProperties: false
            required: [account, done, receipt]
            properties:
              account: {$ref: "#/components/schemas/Account"}
              done: {type: boolean, description: The issuer has done all that it can for this account.}
              receipt: {$ref: "#/components/schemas/Receipt"}

    AuditRecord:
      type: object
      additionalProperties: false
      required: [id, time, event, lane, seq, hash]
      properties:
        id: {type: integer}
        time: {$ref: "#/components/schemas/Time"}
        event: {type: string}
        target: {type: string, description: "What an admin revoked or unblocked, such as agent fleet:mailbot or everything. The hash does not cover it."}
        principal: {type: string}
        groups: {$ref: "#/components/schemas/Names"}
        claims: {$ref: "#/components/schemas/Args"}
        agent: {type: string}
        parent_agents: {$ref: "#/components/schemas/Names"}
        session_id: {type: string}
        task: {type: string}
        turn: {type: integer}
        ref: {type: string}
        limits: {$ref: "#/components/schemas/Limits"}
        call_id: {type: string}
        action: {type: string}
        args: {$ref: "#/components/schemas/Args"}
        seen: {$ref: "#/components/schemas/Names"}
        policy: {type: string, enum: [allow, approval, deny]}
        rules: {$ref: "#/components/schemas/Names"}
        lease_id: {type: string}
        backend: {type: string}
        grant: {description: "The effective grant, in the backend's terms."}
        credential_name: {type: string}
        token_hash: {type: string, description: "The SHA-256 of the access token, in hex."}
        expires_at: {$ref: "#/components/schemas/Time"}
        valid_until: {$ref: "#/components/schemas/Time"}
        how: {type: string}
        approval_id: {type: string}
        agent_says: {$ref: "#/components/schemas/AgentSays"}
        tool: {$ref: "#/components/schemas/Tool"}
        input: {type: string, description: "The first 2 KiB of a tool call's input, without its obvious secrets."}
        input_hash: {type: string, description: "The SHA-256 of the whole input, in hex."}
        input_bytes: {type: integer, description: "The length of the whole input, if input is cut."}
        consent_id: {type: string}
        consent_for: {type: string, enum: [call, turn]}
        block_id: {type: string}
        by: {type: string}
        reason: {type: string}
        detail: {type: string}
        caveat: {type: string}
        count: {type: integer, description: "In a summary, how many requests it stands for."}
        lane: {type: integer}
        seq: {type: integer}
        hash: {type: string, format: byte}
