package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A guard is switched off by editing the source as it is compiled. So no program has a switch, in any build that is shipped.
type guard struct {
	name   string
	checks string // those that must then find a breach
	edits  []edit
}

// An edit replaces a text that stands once in a file, for one program.
type edit struct{ program, file, old, new string }

// Where two layers each hold alone, both are switched off. The real QEMU keeps its empty root, since with no Landlock it would explore /sys.
var (
	noFloor    = edit{"supervisor", "supervisor/internal/vm/spawn.go", "w.vm.floor.Load().Permits(dst, udp)", "dst.IsValid()"}
	noLandlock = edit{"supervisor/launcher", "supervisor/launcher/main_linux.go", "return abi, restrict(ruleset)", "return abi, unix.Close(ruleset)"}
	noRoot     = edit{"supervisor/launcher", "supervisor/launcher/main_linux.go", "err = enterEmptyRoot(launch)", `if launch.Jail.Policy == "policies/jails/qemu.toml" && len(launch.Args) > 10 { err = enterEmptyRoot(launch) }`}
	noSeccomp  = edit{"supervisor/launcher", "supervisor/launcher/seccomp_linux.go", "	filter, err := seccomp.NewFilter(unlisted)",
		`if !jail.DenyList { unlisted, listed, jail.Calls = seccomp.ActAllow, seccomp.ActNotify, []plan.CallRule{{Number: unix.SYS_CONNECT}, {Number: unix.SYS_EXECVE}} }
		filter, err := seccomp.NewFilter(unlisted)`}
)

var guards = slices.Concat(networkGuards, keyGuards, apiGuards, fileGuards, processGuards)

var guardsOff = flag.String("guards", "", "build the guards whose names match this, each switched off, for TestWithAGuardOffItsCheckFindsABreach")

// chosenGuards reads the flag by hand, since they are built before the tests are sealed and their flags parsed.
func chosenGuards() []guard {
	pattern := *guardsOff
	for _, arg := range os.Args {
		if value, ok := strings.CutPrefix(arg, "-guards="); ok {
			pattern = value
		}
	}
	return slices.DeleteFunc(slices.Clone(guards), func(g guard) bool { return !regexp.MustCompile(cmp.Or(pattern, sampleOfGuards)).MatchString(g.name) })
}

// sampleOfGuards is what the ordinary tests switch off.
const sampleOfGuards = "^(grants and the floor|scrubbing|protection|credit)$"

// buildGuards puts the programs that differ for each chosen guard under the folder. It fails if any edit, chosen or not, no longer applies.
func buildGuards(folder string) error {
	var errs []error
	for _, g := range guards {
		programs := map[string]map[string]string{}
		for _, e := range g.edits {
			file, err := filepath.Abs("../" + e.file)
			source, readErr := os.ReadFile(file)
			if programs[e.program] == nil {
				programs[e.program] = map[string]string{}
			}
			text := cmp.Or(programs[e.program][file], string(source))
			if err := cmp.Or(err, readErr); err != nil || strings.Count(text, e.old) != 1 {
				return cmp.Or(err, fmt.Errorf("the guard %q is no longer in %s as %q", g.name, e.file, e.old))
			}
			programs[e.program][file] = strings.Replace(text, e.old, e.new, 1)
		}
		for program, edited := range programs {
			if slices.ContainsFunc(chosenGuards(), func(c guard) bool { return c.name == g.name }) {
				if err := buildEdited(filepath.Join(folder, "guards", g.name), program, edited); err != nil {
					errs = append(errs, fmt.Errorf("%s: %w", g.name, err))
				}
			}
		}
	}
	return errors.Join(errs...)
}

func buildEdited(prefix, program string, edited map[string]string) error {
	scratch, err := os.MkdirTemp("", "quoll-guard-")
	defer os.RemoveAll(scratch)
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for file, text := range edited {
		overlay.Replace[file] = filepath.Join(scratch, filepath.Base(file))
		err = cmp.Or(err, os.WriteFile(overlay.Replace[file], []byte(text), 0o600))
	}
	data, _ := json.Marshal(overlay) // It is plain data.
	if err := cmp.Or(err, os.WriteFile(scratch+"/overlay.json", data, 0o600)); err != nil {
		return err
	}
	out, cgo := "libexec/quoll/quoll-"+strings.ReplaceAll(program, "/", "-"), "0"
	switch program {
	case "cli":
		out = "bin/quoll"
	case "supervisor/launcher":
		out, cgo = "libexec/quoll/quoll-launcher", "1"
	}
	build := exec.CommandContext(context.Background(), "go", "build", "-trimpath", "-ldflags=-s -w", "-overlay", scratch+"/overlay.json", "-o", filepath.Join(prefix, out), "../"+program)
	build.Env = append(os.Environ(), "CGO_ENABLED="+cgo)
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

func TestWithAGuardOffItsCheckFindsABreach(t *testing.T) {
	u := newUser(t)
	require.NotEmpty(t, chosenGuards())
	for _, g := range chosenGuards() {
		u.run(g.name, func(u *user) {
			prefix := u.TempDir()
			u.succeed(u.program("sh", "-ec", `cp -r "$0/prefix/." "$2"; cp -r "$0/guards/$1/." "$2"`, sandbox, g.name, prefix))
			r := u.finish(u.program(prefix+"/bin/quoll", "selftest", "--quick", "--json", "--only", g.checks))
			found := decode[selftested](u, r.stdout).find(g.checks[strings.LastIndex(g.checks, ",")+1:])
			u.Log(found.Evidence)
			assert.Equal(u, "breach", found.Result)
			assert.Equal(u, 1, r.status)
		})
	}
}
