//go:build !darwin && !brokered

package main

// brokered says that there is no connect filter, and the supervisor must be asked for each connection.
const brokered = false
