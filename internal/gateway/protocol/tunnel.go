package protocol

// Tunneler is the part of Core for requests that switch protocols.
type Tunneler interface{}
