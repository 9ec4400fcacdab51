@id("read-orders")
permit (principal, action == Action::"orders.read", resource);
