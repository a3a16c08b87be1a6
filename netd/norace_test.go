//go:build !race

package main

const (
	// bulkBytes is how much a test of back pressure sends each way.
	bulkBytes = 256 << 20

	// floodQueries must all be sent before netd gives up on the first, which takes five seconds.
	floodQueries = 2000
)
