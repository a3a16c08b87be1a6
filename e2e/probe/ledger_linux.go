package main

import (
	"fmt"
	"strconv"

	"quoll/e2e/internal/ledger"
)

// ledger FILE METHOD PREFIX COUNT adds that many lines, and prints each that was acknowledged.
// It goes on after a failure.
func addToLedger(args []string) error {
	count, err := strconv.Atoi(args[3])
	if err != nil {
		return err
	}
	fmt.Println("ready")
	for i := range count {
		line := fmt.Sprint(args[2], ".", i, "\n")
		if ledger.Add(args[0], args[1], line) == nil {
			fmt.Print(line)
		}
	}
	return nil
}
