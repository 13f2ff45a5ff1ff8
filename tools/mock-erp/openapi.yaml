openapi: 3.0.3
info:
  title: Mock ERP
  version: 1.0.0
servers:
  - url: http://127.0.0.1:5390/api
security:
  - key: []

paths:
  /items:
    get:
      operationId: list_items
      summary: Lists the items for sale
      tags: [inventory]
      parameters:
        - name: search
          in: query
          description: A part of the item's name.
          schema: { type: string }
      responses:
        "200": { description: "The items, in `data`." }

  /items/{sku}:
    get:
      operationId: get_item
      summary: Reads an item's price and stock
      tags: [inventory]
      parameters:
        - { name: sku, in: path, required: true, schema: { type: string } }
      responses:
        "200": { description: The item. }
        "404": { description: There is no such item. }

  /customers/{id}:
    get:
      operationId: get_customer
      summary: Reads a customer, with contact details
      tags: [customers]
      parameters:
        - { name: id, in: path, required: true, schema: { type: string } }
      responses:
        "200": { description: The customer. }
        "404": { description: There is no such customer. }

  /orders:
    get:
      operationId: list_orders
      summary: Lists orders
      tags: [orders]
      parameters:
        - { name: status, in: query, schema: { type: string, enum: [open, cancelled] } }
      responses:
        "200": { description: "The orders, in `data`." }
    post:
      operationId: create_order
      summary: Places an order, which takes its quantity from stock
      tags: [orders]
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Order" }
      responses:
        "201":
          description: The new order.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Order" }
        "422": { description: There is not enough in stock. }

  /orders/{id}:
    delete:
      operationId: cancel_order
      summary: Cancels an order, and returns its quantity to stock
      tags: [orders]
      parameters:
        - { name: id, in: path, required: true, schema: { type: integer, format: int64 } }
      responses:
        "204": { description: The order is cancelled. }
        "409": { description: It was cancelled already. }

components:
  securitySchemes:
    key: { type: apiKey, in: header, name: X-API-Key }
  schemas:
    Order:
      type: object
      required: [id, customer_id, sku, quantity, status]
      properties:
        id: { type: integer, format: int64, readOnly: true }
        customer_id: { type: string, description: Such as C-100. }
        sku: { type: string }
        quantity: { type: integer, minimum: 1 }
        status: { type: string, enum: [open, cancelled], readOnly: true }
