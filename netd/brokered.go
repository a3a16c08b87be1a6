//go:build darwin || brokered

package main

const brokered = true
