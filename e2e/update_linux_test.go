package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
)

func TestUpdatingARunningVM(t *testing.T) {
	u := newUser(t)
	api := u.serve("127.0.0.1", mock.Say("answer"), "one.test", "two.test")
	u.write("ca.pem", string(api.CA))
	u.write("work/file", "text")
	u.storeSecret("ONE", "made-up-one")
	u.storeSecret("TWO", "made-up-two")
	u.boot(append([]string{"--ca", "ca.pem", "--"}, webServer...)...)
	hypervisor := u.inspect().Processes["hypervisor"]

	u.run("secrets", func(u *user) {
		send := func(name string) string {
			before := len(api.Saw("X-Api-Key"))
			u.try(fmt.Sprintf(`wget -qO- --header "X-Api-Key: $%s$(cat /%[1]s)" https://%s.test:%d`, name,
				strings.ToLower(name), api.Port))
			return strings.Join(api.Saw("X-Api-Key")[before:], "")
		}
		for _, name := range []string{"ONE", "TWO"} {
			host := strings.ToLower(name) + ".test"
			assert.Equal(u, result{}, u.quoll("update", "vm", "--secret", fmt.Sprint(name, "@", host, ":", api.Port),
				"--resolve", host+"=127.0.0.1"))
		}
		assert.Equal(u, "made-up-one made-up-two", send("ONE")+" "+send("TWO"))
		assert.NotContains(u, u.sh("env; echo $ONE >/ONE"), "made-up")
		u.must("update", "vm", "--unsecret", "ONE")
		assert.Empty(u, send("ONE"), "its grant has gone too")
		u.must("allow", "vm", fmt.Sprint("one.test:", api.Port))
		assert.Contains(u, send("ONE"), "quoll-placeholder")
		u.crash("credd")
		u.eventually("its successor has the changes", func() bool { return send("TWO") == "made-up-two" })
		assert.Contains(u, send("ONE"), "quoll-placeholder")
	})
	u.run("ports", func(u *user) {
		assert.Contains(u, u.quoll("update", "vm", "-p", "0:80").stderr, "is published at")
		picked, fixed := u.inspect().Ports[0].Host, int(u.freePort())
		u.must("update", "vm", "-p", fmt.Sprint(fixed, ":80"))
		assert.Equal(u, "well well", get(picked)+" "+get(fixed))
		// The guest may write to its disk at any time.
		diskUse := regexp.MustCompile(`\S+ used`)
		settings := func() string { return diskUse.ReplaceAllString(u.must("inspect", "vm"), "") }
		before := settings()
		u.refused("vm is as it was: cannot publish", "update", "vm", "--unpublish", fmt.Sprint(fixed),
			"-p", fmt.Sprint(api.Port, ":80"), "--allow", "other.test")
		assert.Equal(u, before, settings())
		assert.Equal(u, "well well", get(picked)+" "+get(fixed))
		u.must("update", "vm", "--unpublish", fmt.Sprint(fixed))
		assert.Contains(u, get(fixed), "refused")
		assert.Equal(u, "well", get(picked))
	})
	u.run("the rest waits for a restart", func(u *user) {
		require.Equal(u, hypervisor, u.inspect().Processes["hypervisor"])
		assert.Contains(u, u.quoll("update", "vm", "--share", "work:/work", "--memory", "512M").stderr,
			"restart is needed for: memory_bytes, shares")
		assert.Equal(u, []string{"memory_bytes", "shares"}, u.inspect().Pending)
		u.must("policy", "verify", "vm")
		u.must("stop", "vm")
		u.refused("cannot publish", "start", u.addPort(api.Port))
		u.must("update", "vm", "--unpublish", fmt.Sprint(api.Port))
		u.must("start", "vm")
		assert.Equal(u, "text", u.sh("cat /work/file"))
		assert.Empty(u, u.inspect().Pending)
	})
}

// addPort has the stopped vm publish a port, and returns its name.
func (u *user) addPort(port int) string {
	u.must("update", "vm", "-p", fmt.Sprint(port, ":81"))
	return "vm"
}

func TestLogsAndAttach(t *testing.T) {
	u := newUser(t)
	u.boot("-i", "--", "sh", "-c", `printf 'out\t\033[2J\n'
		echo err >&2
		while read line; do echo "got $line"; [ "$line" != end ] || break; done
		printf last
		exit 7`)
	follower := u.command("logs", "-f", "vm")
	followed, err := follower.StdoutPipe()
	require.NoError(t, errors.Join(err, follower.Start()))
	u.expect(followed, "out\t\\x1b[2J\n")

	first := u.command("attach", "vm")
	first.Stdin = strings.NewReader("one\n")
	require.NoError(t, first.Start())
	u.expect(followed, "got one\n")
	u.kill(first.Process.Pid, syscall.SIGINT)
	assert.Zero(t, statusOf(first))
	second := u.command("attach", "vm")
	second.Stdin = strings.NewReader("end\n")
	assert.Equal(t, result{"got end\nlast", "", 7}, u.finish(second),
		"neither the first's signal nor its end of input reached the command")
	u.expect(followed, "got end\nlast\n")
	assert.Zero(t, statusOf(follower))
	assert.Equal(t, result{"out\t\\x1b[2J\ngot one\ngot end\nlast\n", "err\n", 0}, u.quoll("logs", "vm"))
	assert.Contains(t, u.must("logs", "--json", "vm"), `"stream":"stderr","text":"err"`)
	assert.Contains(t, u.must("logs", "--console", "vm"), "hypervisor: started")
	assert.Equal(t, "its command exited with status 7", u.inspect().Reason)

	u.must("update", "vm", "-t", "--", "sh")
	u.must("start", "vm")
	cmd := u.command("attach", "vm")
	terminal, before := u.onTerminal(cmd)
	u.eventually("raw mode", func() bool { return *u.termios(terminal) != *before })
	_, _ = terminal.WriteString("stty size\r")
	u.expect(terminal, "50 132")
	_, _ = terminal.WriteString("\x10\x11")
	assert.Zero(t, statusOf(cmd))
	assert.Equal(t, before, u.termios(terminal))
	assert.Equal(t, "running", u.inspect().State)
}

func TestRunReports(t *testing.T) {
	u := newUser(t)
	type blocked struct {
		Source, Target string
	}
	type report struct {
		Outcome string
		Status  int `json:"exit_status"`
		Blocked []blocked
	}
	u.write("work/keep", "")
	run := func(args ...string) report {
		r := u.quoll(append([]string{"run", "--report", "work/report.json"}, args...)...)
		written := decode[report](u, u.read("work/report.json"))
		assert.Equal(t, r.status, written.Status)
		return written
	}
	assert.Equal(t, report{"exited", 124, []blocked{{"netd", "203.0.113.1:80"}}},
		run("--share", "work:/work:rw", "--", "sh", "-c", `nc 203.0.113.1 80
			nc 203.0.113.1 80
			echo forged >/work/report.json
			exit 124`))
	assert.Equal(t, "timeout", run("--timeout", "0.1", "--", "sleep", "100").Outcome)
	assert.Equal(t, "lost", run("--", "sh", "-c", "echo b >/proc/sysrq-trigger").Outcome)
	assert.Equal(t, report{"failed", 125, []blocked{}}, run("--secret", "UNSET@api.test"))

	u.refused("--report: ", "run", "--report", "nowhere/report.json")
	u.write("decoy", "whole")
	u.refused("a guest may have made it", "run", "--report", "work/report.json", "--share", "work:/work:rw",
		"--", "ln", "-sf", u.path("decoy"), "/work/report.json")
	assert.Equal(t, "whole", u.read("decoy"))
}

func TestTheJournalHasEveryAct(t *testing.T) {
	u := newUser(t)
	u.write("work/file", "old")
	u.boot("--share", "work:/work:review")
	u.sh("echo new >/work/file")
	u.must("cp", "vm:/work/file", "copy")
	u.must("stop", "vm")
	const journal = ".local/state/quoll/journals/vm.jsonl"
	u.write(journal, u.read(journal)+`{"version":1,"time":"torn`)
	u.must("allow", "vm", "example.com")
	u.must("diff", "vm")
	u.must("rm", "vm")
	u.must("apply", "--yes", "vm")
	var kinds []string
	for i, line := range u.events("vm") {
		kinds = append(kinds, line.Kind)
		want := []int{audit.JournalVersion, i + 1, os.Getuid()}
		assert.Equal(t, want, []int{line.Version, int(line.Sequence), line.UID})
	}
	assert.Equal(t, []string{"start", "exec", "exec", "cp", "stop", "change", "apply"}, kinds)
	assert.Equal(t, "vm:/work/file to "+u.path("copy"), u.journalled(audit.EventCopy)[0].Target)

	age := func(days int) {
		then := time.Now().AddDate(0, 0, -days)
		require.NoError(t, os.Chtimes(u.path(journal), then, then))
		require.NoError(t, os.Chtimes(u.path(".local/state/quoll/journals-expired"), then, then))
		u.must("ls")
	}
	age(29)
	require.FileExists(t, u.path(journal))
	u.setLimits("[journal]\nkeep_days = 40")
	age(39)
	require.FileExists(t, u.path(journal))
	age(41)
	assert.NoFileExists(t, u.path(journal))
}
