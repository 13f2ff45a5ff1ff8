id: hello-rest
type: rest
description: Greets people, and signs messages with a key that no agent sees
entrypoint:
  build: .
  port: 5300
  process: [node, server.mjs]
secrets:
  - { name: api_key, field: API_KEY }
network: none
healthcheck: { http: /health }
operations:
  - op: greet
    risk: read
    description: Returns a greeting
    input_schema:
      type: object
      properties:
        name: { type: string, description: Whom to greet }
  - op: send_message
    risk: write
    description: Signs a message with the API key, and puts it in an outbox that only this sample has
    input_schema:
      type: object
      required: [to, text]
      properties:
        to: { type: string, description: The recipient }
        text: { type: string, description: The message }
