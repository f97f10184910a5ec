// Package supervisor is what runs in a provider's instance, outside the sandbox.
//
//	provider's command ─▶ relay ─▶ socket ─▶ supervisor ─▶ agent, in namespaces
//
// A relay lasts as long as one of the provider's streams. The supervisor outlives
// them, and holds the instance's end of the link.
//
// It is part of sluice-agent, so it must not import net.
package supervisor
