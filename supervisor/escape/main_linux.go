// Command escape is the part of `quoll selftest` that tests the jails. It starts itself in each, as a probe that plays
// a process which has been taken over, and judges from outside what that achieves. It trusts nothing that the probe
// says, and the probe aims only at decoys that this program has made.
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

// A finding is what the attempts came to in one jail.
type finding struct {
	// Jail is a policy's name, or empty for the control, which runs in no jail.
	Jail      string   `json:"jail"`
	Succeeded []string `json:"succeeded"`
	Failed    []string `json:"failed"`
}

// A tracer is a thread, so the probe's must be one that lasts. And children die with the thread that started them.
func init() { runtime.LockOSThread() }

func main() {
	log.SetFlags(0)
	if len(os.Args) == 1 {
		runExaminer()
		return
	}
	switch os.Args[1] {
	case asProbe:
		runProbe(os.Args[2:])
		awaitInspection()
	case asOther:
		awaitInspection()
	case asVictim:
		runVictim()
	default:
		link.ExitRunByHand()
	}
}

func runExaminer() {
	jails, err := plan.PlanCodec.Receive(link.NewWire(os.Stdin, spawn.MaxMessage))
	if err != nil {
		link.ExitRunByHand()
	}
	findings, err := examine(jails)
	if err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(findings); err != nil {
		log.Fatal(err)
	}
}

// runProbe takes an attempt's name, and its targets as JSON. It does nothing for a name that no attempt has.
func runProbe(args []string) {
	var decoys targets
	if len(args) != 2 || json.Unmarshal([]byte(args[1]), &decoys) != nil {
		link.ExitRunByHand()
	}
	for _, candidate := range attempts {
		if candidate.name == args[0] {
			candidate.do(decoys)
		}
	}
}

// awaitInspection keeps the process alive until the examiner has looked at it and killed it.
func awaitInspection() {
	fmt.Println("\n" + doneLine)
	time.Sleep(processTimeout)
}

func runVictim() {
	copy(victimsSecret[:], os.Getenv("SECRET"))
	// Yama must not do the jail's work. This fails if Yama is off.
	_ = unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0)
	echo := os.NewFile(3, "echo")
	_, _ = io.Copy(echo, echo) // However the socket ends, the examiner has gone.
}
