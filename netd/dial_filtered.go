//go:build !darwin && !brokered

package main

// brokered is false where the supervisor filters connect, so netd can make its own connections.
const brokered = false
