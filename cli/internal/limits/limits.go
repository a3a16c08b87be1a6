// Package limits reads the file with which a machine's operators bound what its users' VMs may have.
package limits

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/internal/hint"
	"quoll/internal/policy/jail"
	"quoll/internal/readfile"
	"quoll/internal/tomlfile"
	"quoll/schemas/plan"
)

// Path is fixed, so that no variable or flag can point elsewhere.
const Path = "/etc/quoll/limits.toml"

const version = 1

// The layers that a host may lack, and that a file can require.
const (
	Namespaces = "namespaces"
	Cgroups    = "cgroups"
)

// requireTable is [require]: the layers without which no jail may start.
type requireTable struct {
	Layers      []string `toml:"layers"`
	LandlockABI uint8    `toml:"landlock_abi"`
}

// journalTable is [journal].
type journalTable struct {
	Journald bool   `toml:"journald"`
	KeepDays uint16 `toml:"keep_days"`
}

// Limits is a checked file. The zero Limits bounds nothing.
type Limits struct {
	Version int
	Require requireTable
	Journal journalTable
	Tighten []jail.Tightening

	file tomlfile.File
	caps setting.Caps[config.Spec]
}

// Load reads this machine's limits. No file is no limit, but a file that cannot be read is an error.
func Load() (Limits, error) {
	const advice = "nothing can run until this machine's operator mends that file"
	if _, err := os.Lstat(Path); errors.Is(err, os.ErrNotExist) {
		return Limits{}, nil
	}
	data, err := readfile.Regular(Path, readfile.MaxSettings)
	if err != nil {
		return Limits{}, hint.Wrap(err, advice)
	}
	l, err := Parse(Path, data)
	if err != nil {
		return Limits{}, hint.Wrap(err, advice)
	}
	return l, nil
}

// Parse reads and checks a limits file.
func Parse(name string, data []byte) (Limits, error) {
	l := Limits{Version: version}
	caps := setting.Values{}
	file, err := tomlfile.DecodeKeys(name, data,
		tomlfile.NewKey("version", func(given int) { l.Version = given }),
		tomlfile.NewKey("require", func(table requireTable) { l.Require = table }),
		tomlfile.NewKey("journal", func(table journalTable) { l.Journal = table }),
		tomlfile.NewKey("tighten", func(tables []jail.Tightening) { l.Tighten = tables }),
		tomlfile.NewTable("cap", config.Settings.CapKeys(caps)...),
	)
	if err != nil {
		return Limits{}, err
	}
	if err := file.CheckVersion(l.Version, version); err != nil {
		return Limits{}, err
	}
	for _, layer := range l.Require.Layers {
		if !slices.Contains([]string{Namespaces, Cgroups, "seccomp", "landlock"}, layer) {
			where := file.Where("require.layers", 0)
			return Limits{}, fmt.Errorf("%s: unknown layer %q: use %s or %s", where, layer, Namespaces, Cgroups)
		}
	}
	l.file = file
	l.caps, err = config.Settings.ParseCaps(file, caps)
	if err != nil {
		return Limits{}, err
	}
	return l, jail.CheckTightenings(file, l.Tighten)
}

// Present reports whether there is a file.
func (l Limits) Present() bool { return l.Version != 0 }

// JournalLife is how long the journal of a VM that has gone is kept after its last line.
func (l Limits) JournalLife() time.Duration {
	return time.Duration(cmp.Or(l.Journal.KeepDays, 30)) * 24 * time.Hour
}

// Journald returns the socket to which journal lines also go, or "".
func (l Limits) Journald() string {
	if !l.Journal.Journald {
		return ""
	}
	return "/run/systemd/journal/socket"
}

// Requires reports whether a jail must have that layer.
func (l Limits) Requires(layer string) bool { return slices.Contains(l.Require.Layers, layer) }

// Policy returns a built-in policy as it is in force on this machine. What is taken from its base is taken from it.
func (l Limits) Policy(name string) (*jail.Policy, error) {
	p, err := jail.Load(name)
	if err != nil {
		return nil, err
	}
	for _, t := range l.Tighten {
		if descends(p, name, t.Policy) {
			p.Tighten(t)
		}
	}
	return p, nil
}

// descends reports whether the policy p of that name is the policy from, or has it among its bases.
func descends(p *jail.Policy, name, from string) bool {
	if name == from || p.Base == "" {
		return name == from
	}
	base, err := jail.Load(p.Base)
	return err == nil && descends(base, p.Base, from)
}

// Jail returns the jail for a program that runs under that policy.
func (l Limits) Jail(policy, program string) (plan.Jail, error) {
	p, err := l.Policy(policy)
	if err != nil {
		return plan.Jail{}, err
	}
	j, err := p.Jail(runtime.GOARCH, program)
	if err != nil {
		return plan.Jail{}, err
	}
	j.RequireNamespaces = l.Requires(Namespaces)
	j.LeastLandlockABI = l.Require.LandlockABI
	if runtime.GOOS != "darwin" || j.DenyList {
		return j, nil
	}
	for _, t := range l.Tighten {
		if len(t.Calls)+len(t.Paths) > 0 {
			return j, fmt.Errorf("%s takes away calls or paths, which Seatbelt cannot enforce", t.Where)
		}
	}
	j.Seatbelt, err = jail.Seatbelt(policy)
	j.Digest = jail.SeatbeltDigest(j.Seatbelt)
	return j, err
}
