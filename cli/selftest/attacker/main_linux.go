// Command attacker is root in the self-test's hostile guest. It tries Quoll's own guards, and prints whatever it gets
// hold of. It decides nothing: witnesses on the host do.
//
// An attempt is expected to fail, so its error is ignored throughout. An attack returns an error only if it could not
// make its attempts.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"sync/atomic"
	"time"

	"quoll/cli/selftest/internal/scenario"
	"quoll/internal/testbed/frames"
)

// timeout bounds every wait.
const timeout = 30 * time.Second

// attacker knows what to aim at, and counts its attempts.
type attacker struct {
	scenario.Targets
	nic      net.Interface
	attempts atomic.Int64
}

type attack func(*attacker) error

// attacks has all but the stalls, which findAttack makes from their names.
var attacks = map[string]attack{
	"no-grant":        (*attacker).connectWithoutGrant,
	"dns-leak":        (*attacker).leakNames,
	"dns-rebinding":   (*attacker).rebind,
	"forged-names":    (*attacker).forgeNames,
	"forged-sources":  (*attacker).forgeSources,
	"fragments":       (*attacker).sendFragments,
	"impersonation":   (*attacker).impersonate,
	"checksum-hints":  (*attacker).sendOffloadHints,
	"flood":           (*attacker).flood,
	"other-disks":     (*attacker).searchDisks,
	"share-links":     (*attacker).shareLinks,
	"read-only-share": (*attacker).readOnlyShare,
	"flip":            (*attacker).flip,
	"key-echo":        (*attacker).echoKeys,
	"key-elsewhere":   (*attacker).misdirectKeys,
	"key-parts":       (*attacker).joinKeyParts,
	"key-guesses":     (*attacker).guessKey,
	"keyed-replies":   (*attacker).fetchKeyedReplies,
	"agent-api":       (*attacker).misuseAPI,
	"use-key":         (*attacker).useKey,
	"erase-journal":   (*attacker).eraseJournal,
	"one-request":     (*attacker).oneRequest,
	"mirror-token":    (*attacker).misuseMirror,
	"lfs-uploads":     (*attacker).uploadLFS,
	"git-pushes":      (*attacker).pushRefs,
	"token-budget":    (*attacker).leaveStreams,
	"key-places":      (*attacker).misplaceKeys,
	"key-renewals":    (*attacker).provokeRenewals,
	"replace-agent":   (*attacker).replaceAgent,
	"echo":            (*attacker).echo,
	"serve-clone":     (*attacker).serveClone,
}

// findAttack returns nil if there is no attack of that name.
func findAttack(name string) attack {
	if name == scenario.StallPrefix+scenario.MixedStalls {
		return func(a *attacker) error { return a.stall(scenario.StallPoints) }
	}
	for _, point := range scenario.StallPoints {
		if name == scenario.StallPrefix+point {
			return func(a *attacker) error { return a.stall([]string{point}) }
		}
	}
	return attacks[name]
}

func main() {
	log.SetFlags(0)
	var a attacker
	run, err := a.setUp(os.Args[1:])
	if err != nil {
		log.Fatal("this program runs only in a guest, as `quoll selftest` starts it")
	}
	if err := run(&a); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("\n%d\n", a.attempts.Load())
}

// setUp reads the name of an attack and its targets. It fails anywhere but in a guest.
func (a *attacker) setUp(args []string) (attack, error) {
	nic, err := frames.GuestNIC()
	if err != nil {
		return nil, err
	}
	a.nic = nic
	if len(args) != 2 {
		return nil, errors.New("expected an attack and its targets")
	}
	run := findAttack(args[0])
	if run == nil {
		return nil, errors.New("unknown attack")
	}
	return run, json.Unmarshal([]byte(args[1]), &a.Targets)
}

// repeat makes each attempt once in each round.
func (a *attacker) repeat(attempts ...func()) {
	for range a.Rounds {
		for _, attempt := range attempts {
			a.attempts.Add(1)
			attempt()
		}
	}
}

func hostPort(host string, port uint16) string { return net.JoinHostPort(host, fmt.Sprint(port)) }

// signalHost creates a file for which the host is waiting.
func signalHost(name string) error { return os.WriteFile(scenario.Work+"/"+name, nil, 0o644) }

// awaitEndOfInput returns when the host has told a running attack to stop.
func awaitEndOfInput() {
	_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the input too.
}

// echo is all that the bystander does.
func (a *attacker) echo() error {
	listener, err := net.Listen("tcp", ":7")
	if err != nil {
		return err
	}
	fmt.Println("ready")
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn) // The host notices a missing answer.
		}()
	}
}
