// Package e2b tests E2B's API with E2B's own SDKs. They dial E2B's hosts unless told otherwise, so the tests run in a
// network namespace that has only loopback.
package e2b
