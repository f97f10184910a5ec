// Package innerv1 holds the messages that only Sluice's own processes read:
// the requests to the DLP stage, and what is stored of sessions. They are no
// part of the contract, but stored data and other releases rely on their field
// numbers. It is generated from the .proto files beside it.
package innerv1
