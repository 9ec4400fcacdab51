openapi: 3.1.0
info: {title: Shop, version: "1"}
servers: [{url: "https://{region}.example.com/v2", variables: {region: {default: shop}}}]
paths:
  /orders:
    get:
      operationId: orders/list
      summary: "List orders: all {of} them. More follows."
      parameters:
        - &status {name: status, in: query, required: true, schema: {type: string, enum: [open, paid]}}
        - {<<: *status, name: tag, required: false, schema: {type: array, items: {type: string}}}
        - {name: key, in: query, required: true}
        - {name: sudo, in: query}
      responses: {200: {$ref: "responses.yaml#/Orders"}}
  /orders/{order-id}:
    parameters: [{$ref: "#/components/parameters/Order"}]
    patch:
      parameters: [{name: force, in: query, schema: {type: boolean}}]
      requestBody:
        content:
          application/xml: {}
          application/json:
            schema:
              allOf:
                - {$ref: "#/components/schemas/Order"}
                - required: [message, lines, items]
  /photos:
    post:
      requestBody:
        content:
          multipart/form-data:
            schema: {required: [album], properties: {album: {type: string}, photo: {type: string, format: binary}}}
  /logo.{format}:
    put:
      operationId: putLogo
      requestBody: {content: {image/png: {}}}
components:
  securitySchemes:
    key: {type: apiKey, in: query, name: key}
  parameters:
    Order: {name: order-id, in: path, required: true, description: The order's number., schema: {type: integer}}
  schemas:
    Order:
      properties:
        message: {type: [string, "null"]}
        note: {type: string}
        items: {type: array, items: {type: integer}}
        lines: {type: array, items: {$ref: "#/components/schemas/Order"}}
        address: {type: object}
