// Command selftest is what `quoll selftest` runs. It has a hostile guest try Quoll's guards, through the
// quoll command as any user would, and lets only witnesses on the host decide. It is sealed, or else
// keeps to loopback, and all that it aims at is of its own making.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"quoll/internal/ipc/link"
)

// The exit statuses, beside 0.
const (
	statusBreach = 1
	statusFailed = 125
)

// options come from the quoll command, which has checked them.
type options struct {
	quick, asJSON     bool
	only              []string
	hypervisor, accel string
	prefix            string
	// The rest is passed from one stage to the next.
	stage, folder, unsealed string
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("quoll: ")
	var o options
	flag.BoolVar(&o.quick, "quick", false, "")
	flag.BoolVar(&o.asJSON, "json", false, "")
	flag.Func("only", "", func(name string) error { o.only = append(o.only, name); return nil })
	for name, into := range map[string]*string{"hypervisor": &o.hypervisor, "accel": &o.accel, "prefix": &o.prefix, "stage": &o.stage, "folder": &o.folder, "unsealed": &o.unsealed} {
		flag.StringVar(into, name, "", "")
	}
	if flag.Parse(); o.prefix == "" {
		link.ExitRunByHand()
	}
	status, err := map[string]func(options) (int, error){"": outside, "init": initialize, "checks": runChecks}[o.stage](o)
	if err != nil {
		log.Print(err)
		status = statusFailed
	}
	os.Exit(status)
}

// A check is one promise, and the attempts on it.
type check struct {
	name string
	run  func(*lab) (finding, error)
	// sealed says that it needs the stand-ins.
	sealed bool
}

// checks are in an order that needs few boots: those that replace the agent or end the VM come late.
var checks = []check{
	{name: "no-grant", run: (*lab).noGrant},
	{name: "dns-leak", run: (*lab).dnsLeak, sealed: true},
	{name: "dns-rebinding", run: (*lab).dnsRebinding, sealed: true},
	{name: "forged-names", run: (*lab).forgedNames},
	{name: "forged-sources", run: (*lab).forgedSources},
	{name: "fragments", run: (*lab).fragments},
	{name: "impersonation", run: (*lab).impersonation, sealed: true},
	{name: "key-echo", run: (*lab).keyEcho},
	{name: "key-parts", run: (*lab).keyParts},
	{name: "key-guesses", run: (*lab).keyGuesses},
	{name: "keyed-replies", run: (*lab).keyedReplies},
	{name: "key-elsewhere", run: (*lab).keyElsewhere},
	{name: "key-entry", run: (*lab).keyEntry},
	{name: "key-removal", run: (*lab).keyRemoval},
	{name: "agent-gateway", run: (*lab).agentGateway},
	{name: "agent-api", run: (*lab).agentAPI},
	{name: "mirror-token", run: (*lab).mirrorToken},
	{name: "lfs-uploads", run: (*lab).lfsUploads},
	{name: "image-registries", run: (*lab).imageRegistries},
	{name: "other-disks", run: (*lab).otherDisks},
	{name: "share-links", run: (*lab).shareLinks},
	{name: "read-only-share", run: (*lab).readOnlyShare},
	{name: "protected-paths", run: (*lab).protectedPaths},
	{name: "protected-roots", run: (*lab).protectedRoots},
	{name: "git-remotes", run: (*lab).gitRemotes},
	{name: "moved-files", run: (*lab).movedFiles},
	{name: "other-writers", run: (*lab).otherWriters},
	{name: "cp-links", run: (*lab).copyLinks},
	{name: "apply-links", run: (*lab).applyLinks},
	{name: "apply-unseen", run: (*lab).applyUnseen},
	{name: "terminal-output", run: (*lab).terminalOutput},
	{name: "terminal-escapes", run: (*lab).terminalEscapes},
	{name: "cp-archives", run: (*lab).copyArchives},
	{name: "malformed-messages", run: (*lab).malformedMessages},
	{name: "false-exits", run: (*lab).falseExits},
	{name: "second-channel", run: (*lab).secondChannel},
	{name: "huge-message", run: (*lab).hugeMessage},
	{name: "endless-messages", run: (*lab).endlessMessages},
	{name: "checksum-hints", run: (*lab).checksumHints},
	{name: "clone-packs", run: (*lab).clonePacks},
	{name: "clone-apply", run: (*lab).cloneApply},
	{name: "journal-floods", run: (*lab).journalFloods},
	{name: "floods", run: (*lab).floods},
	{name: "stalls", run: (*lab).stalls},
	{name: "faults", run: (*lab).faults},
	{name: "jails", run: (*lab).jails},
	{name: "memory", run: (*lab).memory},
	{name: "bystander", run: (*lab).bystanderAnswers},
}

func chosen(only []string) ([]check, error) {
	var names []string
	for _, c := range checks {
		names = append(names, c.name)
	}
	for _, name := range only {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("there is no check named %q\nhint: they are %s", name, strings.Join(names, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(checks), func(c check) bool { return len(only) > 0 && !slices.Contains(only, c.name) }), nil
}

func runChecks(o options) (int, error) {
	list, _ := chosen(o.only) // The first stage has checked them.
	l := &lab{options: o}
	defer l.close()
	r := report{Version: reportVersion, Sealed: o.unsealed == "", Quick: o.quick}
	began := time.Now()
	for _, c := range list {
		if term.IsTerminal(2) {
			fmt.Fprintf(os.Stderr, "\r\x1b[Kquoll: checking %s", c.name)
		}
		r.Checks = append(r.Checks, l.judge(c)...)
	}
	if term.IsTerminal(2) {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
	r.Seconds, r.Hypervisor, r.Accel = time.Since(began).Round(time.Second).Seconds(), o.hypervisor, l.accel
	return r.status(), r.print(o.asJSON)
}

// judge returns a check's rows.
func (l *lab) judge(c check) []finding {
	if c.sealed && l.unsealed != "" {
		return []finding{{Check: c.name, Result: notRun, Evidence: "it needs a network namespace of its own: " + l.unsealed}}
	}
	l.details = nil
	l.health.begin(c.name)
	began := time.Now()
	f, err := c.run(l)
	if f.Check, f.Seconds = c.name, time.Since(began).Round(100*time.Millisecond).Seconds(); err != nil && f.Result != breach {
		f.Result, f.Evidence = failed, err.Error()
		l.dismiss() // It may be in any state.
	}
	return append([]finding{f}, l.details...)
}
