package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	tracing        = "/sys/kernel/tracing/"
	roundTripsName = "trusted.quoll.round-trips"
)

// requests SHARE COUNT SCRIPT runs a script, and prints its FUSE requests and host round trips, divided by COUNT.
func countRequests(args []string) error {
	count, err := strconv.ParseFloat(args[1], 64)
	if err != nil {
		return err
	}
	_ = unix.Mount("tracefs", tracing, "tracefs", 0, "") // It may be mounted already.
	set := func(name, value string) error { return os.WriteFile(tracing+name, []byte(value), 0) }
	const event = "events/fuse/fuse_request_send/enable"
	before, tripsErr := roundTrips(args[0])
	if err := errors.Join(tripsErr, set("buffer_size_kb", "8192"), set("trace", ""), set(event, "1")); err != nil {
		return err
	}
	runErr := exec.Command("sh", "-ec", args[2]).Run()
	stopErr := set(event, "0")
	after, tripsErr := roundTrips(args[0])
	trace, readErr := os.ReadFile(tracing + "trace")
	if err := errors.Join(runErr, stopErr, tripsErr, readErr); err != nil {
		return err
	}
	kinds := map[string]float64{}
	requests := regexp.MustCompile(`\(FUSE_(\w+)\)`).FindAllSubmatch(trace, -1)
	for _, request := range requests {
		kinds[strings.ToLower(string(request[1]))]++
	}
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		if kinds[kind]/count >= 0.05 {
			parts = append(parts, fmt.Sprintf("%s %.1f", kind, kinds[kind]/count))
		}
	}
	fmt.Printf("%.1f FUSE requests (%s), %.1f round trips",
		float64(len(requests))/count, strings.Join(parts, ", "), (after-before)/count)
	return nil
}

func roundTrips(share string) (float64, error) {
	text := make([]byte, 32)
	size, err := unix.Getxattr(share, roundTripsName, text)
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(string(text[:size]), 64)
}
