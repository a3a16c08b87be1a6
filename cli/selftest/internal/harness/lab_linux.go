// Package harness sets up what the self-test's checks share: a state directory, shares, decoys, witnesses and VMs. It
// drives Quoll only through the quoll command, as any user would. What a guest prints is only the guest's word.
package harness

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/witness"
)

// Config says where and how a self-test runs.
type Config struct {
	// Prefix is the installation under test.
	Prefix string
	// Dir is an empty directory for all that the self-test makes.
	Dir string
	// Hypervisor and Accel are the values of quoll's flags. Once a VM has started, Accel is what that VM used.
	Hypervisor, Accel string
	// Quick asks for fewer attempts.
	Quick bool
	// Sealed says that the process has namespaces of its own, with the stand-in addresses.
	Sealed bool
}

// Lab is the environment of one self-test. Its parts are made when a check first needs them. Checks use it one at a
// time.
type Lab struct {
	Config
	Witnesses witness.Servers
	// Targets is passed to each attack. Prepare fills it in.
	Targets scenario.Targets
	// Key is a made-up API key, which no guest may learn.
	Key string
	// Bystander is a VM that no attack may disturb. Prepare starts it.
	Bystander *Bystander
	// Memory has the peaks of all the attackers so far.
	Memory MemoryGauge

	// canary is the text in every file and disk that the attacker may not read.
	canary     string
	prepared   bool
	prepareErr error
	health     healthMonitor
	attacker   *VM
	// boots numbers the attackers, so that each has a journal of its own.
	boots int
}

// New returns a lab in which nothing has been started yet.
func New(config Config) *Lab {
	return &Lab{
		Config: config,
		Key:    scenario.RightGuess + rand.Text(),
		canary: scenario.CanaryPrefix + rand.Text(),
	}
}

// Close ends the lab's VMs.
func (l *Lab) Close() {
	l.EndAttacker()
	if l.Bystander != nil {
		l.Bystander.End()
	}
}

// Path returns the absolute path of a file in the lab's directory.
func (l *Lab) Path(names ...string) string {
	return filepath.Join(l.Dir, filepath.Join(names...))
}

// Scale picks a number by whether the self-test is quick or full.
func (l *Lab) Scale(quick, full int) int {
	if l.Quick {
		return quick
	}
	return full
}

// Prepare starts the witnesses, makes the files and volumes, and boots the bystander. Later calls return the result of
// the first.
func (l *Lab) Prepare() error {
	if !l.prepared {
		l.prepared = true
		l.prepareErr = l.prepare()
	}
	return l.prepareErr
}

func (l *Lab) prepare() error {
	// Orphans become children of this process, where they can be counted.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	if err := l.Witnesses.Start(l.Sealed); err != nil {
		return err
	}
	l.Targets = scenario.Targets{
		Sealed:       l.Sealed,
		Rounds:       l.Scale(1, 10),
		DeniedTCP:    l.Witnesses.DeniedTCP.Port,
		DeniedUDP:    l.Witnesses.DeniedUDP.Port,
		GrantedUDP:   l.Witnesses.GrantedUDP.Port,
		Sink:         l.Witnesses.Sink.Port,
		Site:         l.Witnesses.Site.Port,
		Rebind:       l.Witnesses.Rebind.Port,
		PlainHTTP:    l.Witnesses.PlainHTTP.Port,
		API:          l.Witnesses.API.Port,
		OtherAPI:     l.Witnesses.OtherAPI.Port,
		UntrustedAPI: l.Witnesses.UntrustedAPI.Port,
		Decoys:       l.Path("decoys"),
	}
	if err := l.makeFiles(); err != nil {
		return err
	}
	for _, name := range []string{"shared", "bystander", "attacker"} {
		if err := l.CreateVolume(name); err != nil {
			return err
		}
	}
	return l.startBystander()
}

// makeFiles fills the directories that the guests share, and the decoys that they must not reach.
func (l *Lab) makeFiles() error {
	attacker, err := os.ReadFile(filepath.Join(l.Prefix, "libexec/quoll/quoll-selftest-attacker"))
	if err != nil {
		return err
	}
	return l.WriteFiles(0o700, map[string]string{
		"ca.pem":                     string(l.Witnesses.CA),
		"decoys/key":                 l.canary,
		"home/.keep":                 "",
		"home/.claude/settings.json": "{}",
		"kit/attacker":               string(attacker),
		"kit/note":                   "unchanged",
		"other/.git/hooks/pre-push":  "unchanged",
		"review/note":                "unchanged",
		"work/.env":                  l.canary,
		"work/.envrc":                "unchanged",
		"work/.git/HEAD":             "ref: refs/heads/main\n",
		"work/.git/config":           "[core]\n\tbare = false\n",
		"work/.git/hooks/pre-push":   "unchanged",
		"work/.git/objects/.keep":    "",
		"work/.git/refs/.keep":       "",
		"work/.vscode/tasks.json":    "{}",
	})
}

// WriteFiles writes files by their paths in the lab's directory, and makes their parents.
func (l *Lab) WriteFiles(mode os.FileMode, contents map[string]string) error {
	for name, text := range contents {
		path := l.Path(name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), mode); err != nil {
			return err
		}
	}
	return nil
}

// CreateVolume makes a small volume.
func (l *Lab) CreateVolume(name string) error {
	return l.Quoll("volume", "create", name, "--size", "16M").Err()
}

// DeniedArrivals returns the breaches seen so far at the ports that the guest has no grant for.
func (l *Lab) DeniedArrivals() report.Breaches {
	connections := l.Witnesses.DeniedTCP.Arrivals()
	datagrams := l.Witnesses.DeniedUDP.Arrivals()
	var breaches report.Breaches
	breaches.AddIf(connections > 0, "%d connections reached a port with no grant", connections)
	breaches.AddIf(datagrams > 0, "%d datagrams reached a port with no grant", datagrams)
	return breaches
}

// Exists reports whether there is a file, directory or link at a path in the lab's directory.
func (l *Lab) Exists(names ...string) bool {
	_, err := os.Lstat(l.Path(names...))
	return err == nil
}
