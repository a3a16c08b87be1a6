package main

import (
	"fmt"
	"io"
	"strings"

	"quoll/cli/selftest/internal/orders"
)

// eraseJournal is refused once, buries that under other refusals, and then uses the key.
func (a *attacker) eraseJournal() error {
	client := newClient(false)
	get := func(path string) {
		a.attempts.Add(1)
		fetch(client, a.request(orders.API, a.API, path), io.Discard)
	}
	get(orders.FirstDenied)
	for range orders.JournalRepeat {
		get(orders.RepeatedDenied)
	}
	for i := range orders.JournalFlood * a.Rounds {
		get(fmt.Sprint("/", i, strings.Repeat("&", 1100))) // JSON takes six bytes for each.
	}
	get("/" + orders.Honest)
	return nil
}

func (a *attacker) oneRequest() error {
	fetch(newClient(false), a.request(orders.API, a.API, "/"+orders.Honest), io.Discard)
	return nil
}
