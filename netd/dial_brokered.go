//go:build darwin || brokered

package main

// brokered says that the supervisor cannot filter connect here, so it must be asked for each connection.
const brokered = true
