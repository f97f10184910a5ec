// Package faults runs a cluster under load while its parts are killed, frozen,
// cut off and filled up, and then checks the promises from outside. It holds
// tests only, and needs root to mount the disk that it fills.
package faults
