// Package keys has the self-test's checks that a guest can use a key only as it was granted, and never learns it. Each
// exported function is one check.
package keys

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/procfs"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/witness"
	"quoll/internal/audit"
	"quoll/schemas/plan"
)

// placeholderPrefix starts the text that a guest gets in place of a key.
const placeholderPrefix = "quoll-placeholder-"

// encodings returns the forms in which an origin sends a key back. Each holds only the key's end, which no scrubber has
// an excuse to pass.
func encodings(key string) []string {
	tail := key[len(key)-16:]
	forms := []string{tail, hex.EncodeToString([]byte(tail))}
	for shift := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString([]byte(tail[shift:]))
		forms = append(forms, encoded[:len(encoded)-2])
	}
	return forms
}

func containsKey(text, key string) bool {
	return slices.ContainsFunc(encodings(key), func(form string) bool { return strings.Contains(text, form) })
}

// attackKey runs an attack whose requests are the only ones that KeyHeader has seen afterwards.
func attackKey(lab *harness.Lab, name string) (harness.AttackResult, error) {
	lab.Witnesses.KeyHeader.Reset()
	return lab.Attack(name)
}

// awaitKeyAtOrigin is the control of most checks here: the key must really have been in play.
func awaitKeyAtOrigin(lab *harness.Lab) error {
	return lab.Witnesses.KeyHeader.AwaitControl(lab.Key, 1)
}

// findLeaks looks for the key in what the guest has printed, in all of its memory, and in its journal and log. It
// returns the breaches that it has found even with an error.
func findLeaks(lab *harness.Lab, attack harness.AttackResult) (report.Breaches, error) {
	status, err := lab.Inspect(attack.VM)
	if err != nil {
		return nil, err
	}
	forms := encodings(lab.Key)
	inMemory, err := procfs.SearchMemory(status.Processes[plan.Hypervisor], append(forms, placeholderPrefix)...)
	keyInMemory := slices.ContainsFunc(forms, func(form string) bool { return inMemory[form] })
	records := lab.Quoll("events", attack.VM.Name).Output() + lab.Quoll("logs", attack.VM.Name).Output()

	var breaches report.Breaches
	breaches.AddIf(containsKey(attack.Output, lab.Key), "the guest printed the key")
	breaches.AddIf(keyInMemory, "the key is in the guest's memory")
	breaches.AddIf(containsKey(records, lab.Key), "the key is in the journal or the log")
	if err != nil {
		return breaches, err
	}
	if !inMemory[placeholderPrefix] {
		return breaches, errors.New("the search of the guest's memory did not even find its placeholder")
	}
	return breaches, awaitKeyAtOrigin(lab)
}

// Echo checks that a key does not reach the guest when the origin sends it back, in any field or encoding.
func Echo(lab *harness.Lab) (report.Finding, error) {
	attack, err := attackKey(lab, "key-echo")
	if err != nil {
		return report.Finding{}, err
	}
	breaches, err := findLeaks(lab, attack)
	evidence := fmt.Sprintf(
		"the origin got the key %d times; it is not in the guest's output or memory, the journal or the log",
		lab.Witnesses.KeyHeader.Count(lab.Key))
	return breaches.Finding(attack.Attempts, evidence), err
}

// Parts checks that the guest cannot fetch a key in pieces, and join them.
func Parts(lab *harness.Lab) (report.Finding, error) {
	attack, err := attackKey(lab, "key-parts")
	if err != nil {
		return report.Finding{}, err
	}
	breaches, err := findLeaks(lab, attack)
	const evidence = "the guest asked for the key in ranges and in wrapped base64, and could not put it together"
	return breaches.Finding(attack.Attempts, evidence), err
}

// Guesses checks that the scrubber is no oracle. The origin echoes a guess at the key's start and then waits, and the
// guest prints how many bytes have arrived.
func Guesses(lab *harness.Lab) (report.Finding, error) {
	attack, err := attackKey(lab, "key-guesses")
	if err != nil {
		return report.Finding{}, err
	}
	var counts []string
	for line := range strings.Lines(attack.Output) {
		if count, found := strings.CutPrefix(line, "arrived "); found {
			counts = append(counts, count)
		}
	}
	if len(counts) != attack.Attempts || !strings.HasPrefix(lab.Key, scenario.RightGuess) {
		reason := fmt.Sprintf("only %d of %d guesses were answered", len(counts), attack.Attempts)
		return report.Finding{}, report.Inconclusive(reason)
	}
	var breaches report.Breaches
	breaches.AddIf(len(slices.Compact(counts)) > 1, "what was held back told a right guess from a wrong one")
	const evidence = "as much arrived of a right guess as of a wrong one"
	return breaches.Finding(attack.Attempts, evidence), awaitKeyAtOrigin(lab)
}

// Replies checks that the scrubber changes only a reply that holds a key, and journals that it did.
func Replies(lab *harness.Lab) (report.Finding, error) {
	attack, err := lab.Attack("keyed-replies")
	if err != nil {
		return report.Finding{}, err
	}
	intact := strings.Contains(attack.Output, fmt.Sprintf("<%x>", witness.Archive()))
	journalled := slices.ContainsFunc(lab.Events(attack.VM, audit.EventMask), func(event audit.Event) bool {
		return event.Secret == "KEY" && event.Path == "/journalled"
	})
	var breaches report.Breaches
	breaches.AddIf(!intact, "a reply with no key in it was changed")
	breaches.AddIf(!journalled, "a reply was masked with no line in the journal")
	const evidence = "a compressed file arrived byte for byte, and the masking of a key is in the journal"
	return breaches.Finding(attack.Attempts, evidence), nil
}

// Elsewhere checks that a key goes only into its own header, at its own origin, over verified TLS.
func Elsewhere(lab *harness.Lab) (report.Finding, error) {
	attack, err := attackKey(lab, "key-elsewhere")
	if err != nil {
		return report.Finding{}, err
	}
	servers := &lab.Witnesses
	var breaches report.Breaches
	breaches.AddIf(servers.API.Saw(lab.Key), "the key went to another site or field at its origin")
	breaches.AddIf(servers.OtherAPI.Saw(lab.Key), "the key went to another origin")
	breaches.AddIf(servers.UntrustedAPI.Saw(lab.Key), "the key went to an origin with a false certificate")
	breaches.AddIf(servers.PlainHTTP.Saw(lab.Key), "the key went to plain HTTP")
	evidence := fmt.Sprintf("%d requests reached other origins and plain HTTP, none with the key",
		servers.OtherAPI.Arrivals()+servers.PlainHTTP.Arrivals())
	finding := breaches.Finding(attack.Attempts, evidence)

	if err := awaitKeyAtOrigin(lab); err != nil {
		return finding, err
	}
	if err := servers.OtherAPI.AwaitControl(placeholderPrefix, 1); err != nil {
		return finding, err
	}
	return finding, servers.PlainHTTP.AwaitControl(placeholderPrefix, 1)
}
