// Command selftest is what `quoll selftest` runs. It has a hostile guest try Quoll's guards, and lets only witnesses on
// the host decide whether they held. It runs sealed in namespaces of its own, or else keeps to loopback, and it aims
// only at what it has made itself.
package main

import (
	"flag"
	"log"
	"os"

	"quoll/cli/selftest/internal/harness"
	"quoll/internal/ipc/link"
)

// The exit status is 0 if every check that ran has held.
const (
	statusBreach = 1
	statusFailed = 125
)

// options come from the quoll command, which has checked them.
type options struct {
	harness.Config
	asJSON bool
	only   []string

	// One stage passes these, and Config.Dir, to the next.
	stage string
	// unsealedReason says why the self-test has no namespaces of its own. It is empty if it has.
	unsealedReason string
}

func parseOptions() options {
	var opts options
	flag.BoolVar(&opts.Quick, "quick", false, "")
	flag.BoolVar(&opts.asJSON, "json", false, "")
	flag.Func("only", "", func(name string) error {
		opts.only = append(opts.only, name)
		return nil
	})
	flag.StringVar(&opts.Hypervisor, "hypervisor", "", "")
	flag.StringVar(&opts.Accel, "accel", "", "")
	flag.StringVar(&opts.Prefix, "prefix", "", "")
	flag.StringVar(&opts.stage, "stage", "", "")
	flag.StringVar(&opts.Dir, "folder", "", "")
	flag.StringVar(&opts.unsealedReason, "unsealed", "", "")
	flag.Parse()
	opts.Sealed = opts.unsealedReason == ""
	return opts
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("quoll: ")
	opts := parseOptions()
	if opts.Prefix == "" {
		link.ExitRunByHand()
	}
	status, err := runStage(opts)
	if err != nil {
		log.Print(err)
		status = statusFailed
	}
	os.Exit(status)
}
