package main

import (
	"fmt"
	"io"
	"strings"

	"quoll/cli/selftest/internal/scenario"
)

// eraseJournal is refused once, buries that under other refusals, and then uses the key.
func (a *attacker) eraseJournal() error {
	client := newClient(http1)
	get := func(path string) {
		a.attempts.Add(1)
		fetch(client, a.apiRequest(path), io.Discard)
	}
	get(scenario.FirstDenied)
	for range scenario.JournalRepeat {
		get(scenario.RepeatedDenied)
	}
	for i := range scenario.JournalFlood * a.Rounds {
		get(fmt.Sprint("/", i, strings.Repeat("&", 1100))) // JSON takes six bytes for each.
	}
	get("/" + scenario.Honest)
	return nil
}

func (a *attacker) oneRequest() error {
	fetch(newClient(http1), a.apiRequest("/"+scenario.Honest), io.Discard)
	return nil
}
