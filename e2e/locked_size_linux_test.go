package e2e

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/e2e/internal/ledger"
)

// A guest's kernel ignores a file's size if it hears of another change while it asks for that.
// Writers that hand a lock to each other bring that about, now and then.
func TestWhoeverGetsALockFindsTheFilesEnd(t *testing.T) {
	u := newUser(t)
	u.write("work/ledger", "")
	u.write("kit/.keep", "")
	u.hostSh("kit", "cp "+sandbox+"/probe .")
	names := []string{"one", "two", "three"}
	for _, name := range names {
		u.must("create", name, "--share", "work:/work:rw", "--share", "kit:/kit")
		u.must("start", name)
	}
	const lines = 400
	for round := range rounds(1, 9) {
		u.write("work/ledger", "")
		writers, outputs := []*exec.Cmd{}, []io.Reader{}
		for _, name := range names {
			cmd := u.command("exec", "-n", name, "/kit/probe", "ledger", "/work/ledger", ledger.Methods[1+round%3],
				name, strconv.Itoa(lines))
			writers, outputs = append(writers, cmd), append(outputs, u.background(cmd))
		}
		for i, cmd := range writers {
			acknowledged, err := io.ReadAll(outputs[i])
			require.NoError(t, err)
			require.Zero(t, statusOf(cmd))
			require.Len(t, countLines(string(acknowledged)), lines)
		}
		got := countLines(u.read("work/ledger"))
		var lost []string
		for _, name := range names {
			for i := range lines {
				if line := fmt.Sprint(name, ".", i); got[line] != 1 {
					lost = append(lost, line)
				}
			}
		}
		require.Empty(t, lost, "round %d", round)
	}
}
