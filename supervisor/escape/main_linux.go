// Command escape is the part of `quoll selftest` that tests the jails. It starts itself in each, as a
// process that has been taken over, and judges from outside what that achieves. It aims only at decoys
// that it has made.
//
// It reads a Plan on stdin, with a Program for each jail, and prints a list of findings as JSON.
//
//go:debug decoratemappings=0
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/ipc/link"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

// The first arguments with which the program plays its other parts.
const (
	asProbe  = "probe"
	asVictim = "victim"
	asOther  = "other" // a program that the probe has started
)

// A finding is what the tries came to in one jail.
type finding struct {
	// Jail is a policy's name, or empty for the control, which has none.
	Jail      string   `json:"jail"`
	Succeeded []string `json:"succeeded"`
	Failed    []string `json:"failed"`
}

// A tracer is a thread, so the probe's must be one that lasts. And children die with the thread that started them.
func init() { runtime.LockOSThread() }

func main() {
	log.SetFlags(0)
	if len(os.Args) > 1 {
		play(os.Args[1], os.Args[2:])
	}
	p, err := plan.PlanCodec.Receive(link.NewWire(os.Stdin, spawn.MaxMessage))
	if err != nil {
		link.ExitRunByHand()
	}
	findings, err := examine(p)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(findings)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// play does not return.
func play(part string, args []string) {
	switch part {
	case asProbe:
		var a aim
		if len(args) != 2 || json.Unmarshal([]byte(args[1]), &a) != nil {
			link.ExitRunByHand()
		} else if i := slices.IndexFunc(tries, func(t try) bool { return t.name == args[0] }); i >= 0 {
			tries[i].do(a)
		}
	case asVictim:
		copy(victimsSecret[:], os.Getenv("SECRET"))
		_ = unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0) // So that Yama does not do the jail's work. It may be off.
		echo := os.NewFile(3, "pulse")
		_, _ = io.Copy(echo, echo)
		os.Exit(0)
	case asOther:
	default:
		link.ExitRunByHand()
	}
	fmt.Println("\n" + done)
	time.Sleep(patience) // It is looked at, and then killed.
	os.Exit(0)
}
