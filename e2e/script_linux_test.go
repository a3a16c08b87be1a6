package e2e

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestTranscripts runs the transcripts in testdata, none of which boots a VM.
func TestTranscripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(quollPath())+":"+env.Getenv("PATH"))
			env.Setenv("QUOLL_HOME", filepath.Join(env.WorkDir, "state"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// refused ARGS... is `! exec quoll ARGS...`, and requires status 125 and an empty stdout.
			"refused": func(ts *testscript.TestScript, _ bool, args []string) {
				exit, ok := errors.AsType[*exec.ExitError](ts.Exec("quoll", args...))
				if !ok || exit.ExitCode() != 125 || ts.ReadFile("stdout") != "" {
					ts.Fatalf("want status 125 and no stdout, got %v and %s", exit,
						strconv.Quote(ts.ReadFile("stdout")))
				}
			},
		},
	})
}
