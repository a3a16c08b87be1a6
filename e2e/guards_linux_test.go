package e2e

import (
	"cmp"
	"context"
	"encoding/json"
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

	"quoll/e2e/internal/guards"
)

// sampleOfGuards is what the ordinary tests switch off.
const sampleOfGuards = "^(grants and the floor|scrubbing|protection|credit)$"

var guardsOff = flag.String("guards", "", "switch off, in turn, the guards whose names match this")

// chosenGuards reads the flag by hand, since they are built before the tests are sealed and their flags parsed.
func chosenGuards() []guards.Guard {
	pattern := *guardsOff
	for _, arg := range os.Args {
		if value, ok := strings.CutPrefix(arg, "-guards="); ok {
			pattern = value
		}
	}
	chosen := regexp.MustCompile(cmp.Or(pattern, sampleOfGuards))
	return slices.DeleteFunc(slices.Clone(guards.All), func(g guards.Guard) bool { return !chosen.MatchString(g.Name) })
}

// buildGuards puts the programs that differ for each chosen guard under the folder.
func buildGuards(folder string) error {
	source, err := guards.ReadSource("..")
	if err != nil {
		return err
	}
	for _, g := range chosenGuards() {
		for program, markers := range g.Markers {
			mutated, err := source.Mutate(markers)
			if err != nil {
				return fmt.Errorf("%s: %w", g.Name, err)
			}
			if err := buildMutated(filepath.Join(folder, "guards", g.Name), program, mutated); err != nil {
				return fmt.Errorf("%s: %w", g.Name, err)
			}
		}
	}
	return nil
}

func buildMutated(prefix, program string, mutated map[string][]byte) error {
	scratch, err := os.MkdirTemp("", "quoll-guard-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	overlay, err := writeOverlay(scratch, mutated)
	if err != nil {
		return err
	}
	out, cgo := "libexec/quoll/quoll-"+strings.ReplaceAll(program, "/", "-"), "0"
	switch program {
	case "cli":
		out = "bin/quoll"
	case "supervisor/launcher":
		out, cgo = "libexec/quoll/quoll-launcher", "1"
	}
	build := exec.CommandContext(context.Background(), "go", "build", "-trimpath", "-ldflags=-s -w",
		"-tags", "guardoff", "-overlay", overlay, "-o", filepath.Join(prefix, out), "../"+program)
	build.Env = append(os.Environ(), "CGO_ENABLED="+cgo)
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// writeOverlay returns the file that has go build read the mutated files in place of the real ones.
func writeOverlay(scratch string, mutated map[string][]byte) (string, error) {
	replace := map[string]string{}
	for file, text := range mutated {
		replace[file] = filepath.Join(scratch, fmt.Sprint(len(replace), ".go"))
		if err := os.WriteFile(replace[file], text, 0o600); err != nil {
			return "", err
		}
	}
	data, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		return "", err
	}
	overlay := filepath.Join(scratch, "overlay.json")
	return overlay, os.WriteFile(overlay, data, 0o600)
}

func TestWithAGuardOffItsCheckFindsABreach(t *testing.T) {
	u := newUser(t)
	require.NotEmpty(t, chosenGuards())
	for _, g := range chosenGuards() {
		u.run(g.Name, func(u *user) {
			prefix := u.TempDir()
			const install = `cp -r "$0/prefix/." "$2"; cp -r "$0/guards/$1/." "$2"`
			u.succeed(u.program("sh", "-ec", install, sandbox, g.Name, prefix))
			r := u.finish(u.program(prefix+"/bin/quoll", "selftest", "--quick", "--json", "--only", g.Check))
			found := decode[selftestReport](u, r.stdout).find(g.Check)
			u.Log(found.Evidence)
			assert.Equal(u, "breach", found.Result)
			assert.Equal(u, 1, r.status)
		})
	}
}
