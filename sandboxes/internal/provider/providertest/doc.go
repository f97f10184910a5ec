// Package providertest holds the tests that every hosted back end passes, on its
// stand-in and on the live service. It is for tests alone.
package providertest
