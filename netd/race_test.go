//go:build race

package main

// The race detector slows netstack too much for the sizes in norace_test.go.
const bulkBytes, floodQueries = 16 << 20, 200
