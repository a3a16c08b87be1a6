package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
)

type usageRow struct {
	VM, Host, Model string
	audit.Counts
}

// used sums what `quoll usage` lists.
func (u *user) used(args ...string) (sum audit.Counts) {
	for _, row := range decode[[]usageRow](u, u.must(append([]string{"usage", "--json"}, args...)...)) {
		sum = sum.Plus(row.Counts)
	}
	return sum
}

// modelFlags serves a model at model.test, and returns the flags that give a VM its key.
func (u *user) modelFlags(model http.Handler) []string {
	api := u.serve("127.0.0.1:443", model, "model.test")
	u.write("ca.pem", string(api.CA))
	u.storeSecret("KEY", "made-up-model-key")
	return []string{"--secret", "KEY@model.test", "--resolve", "model.test=127.0.0.1", "--ca", u.path("ca.pem")}
}

// askModel is a script that offers the model a shell tool.
func askModel(path string) string {
	const body = `{"tools":[{"name":"Bash"},{"name":"run_shell_command"}],"prompt":"a private prompt"}`
	return `wget -qO- --header "X-Api-Key: $KEY" --post-data '` + body + `' 'https://model.test` + path + `'; `
}

func TestUsageAndItsBudget(t *testing.T) {
	u := newUser(t)
	model := mock.Model{Script: "make test KEY=made-up-model-key", Tally: &mock.Tally{}}
	var stalled, queries recorder
	flags := u.modelFlags(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		queries.add(r.URL.RawQuery)
		if r.URL.RawQuery != "stall" {
			model.ServeHTTP(w, r)
			return
		}
		stalled.add(r.URL.Path)
		<-r.Context().Done()
	}))
	u.write("vm.toml", "token-budget = '4k'\n[secret_query]\nKEY = ['key']\n")
	u.boot(append(flags, "-f", "vm.toml")...)
	requireRefused := func(u *user) {
		before := len(queries.all())
		require.Contains(u, u.try(askModel("/v1/messages")).stderr, "400")
		require.Len(u, queries.all(), before)
	}

	u.run("each provider's counts are summed, and its tool call is journalled", func(u *user) {
		u.sh(askModel("/v1/messages") + askModel("/gateway/v1/responses") +
			askModel("/v1beta/models/g:streamGenerateContent"))
		want := []usageRow{{VM: "vm", Host: "model.test", Model: "mock", Counts: model.Tally.Sum()}}
		assert.Equal(u, want, decode[[]usageRow](u, u.must("usage", "vm", "--json", "--since", "1d")))
		assert.Equal(u, "[]\n", u.must("usage", "--json", "--since", "2999-01-01"))
		assert.Regexp(u, `vm has used 2\d\d\d of its budget of 4k`, u.must("usage"))
		timeline := u.must("events", "vm", "--timeline")
		for _, tool := range []string{"Bash", "exec_command", "run_shell_command"} {
			assert.Regexp(u, `(?s)tool +`+tool+` make test KEY=\*+\n.* model +mock \d+ tokens`, timeline)
		}
		kept := u.hostSh(".local/state/quoll/journals", "cat *")
		assert.NotContains(u, kept, "made-up-model-key")
		assert.Equal(u, 1, strings.Count(kept, `"event":"exec"`), "only the user's own command may hold the prompt")
		assert.NotRegexp(u, `"source":"credd".*private prompt`, kept)
	})
	u.run("a key goes in the parameter that is named", func(u *user) {
		u.try(`wget -qO- "https://model.test/?key=$KEY&q=$KEY"`)
		assert.Regexp(u, `^key=made-up-model-key&q=quoll-placeholder-`, queries.all()[3])
		assert.Contains(u, u.must("inspect", "vm"), "key for KEY")
	})
	u.run("a request is charged for though credd dies under it", func(u *user) {
		stalling := u.command("exec", "-n", "vm", "sh", "-c", askModel("/v1/messages?stall"))
		require.NoError(u, stalling.Start())
		u.eventually("the request has arrived", func() bool { return len(stalled.all()) > 0 })
		u.crash("credd")
		require.NoError(u, stalling.Process.Signal(os.Interrupt))
		statusOf(stalling)
		assert.Equal(u, model.Tally.Sum().Plus(audit.Counts{Requests: 1, Unknown: 1, Estimated: 1000}), u.used("vm"))
	})
	u.run("the budget holds across restarts", func(u *user) {
		u.sh(askModel("/v1/messages"))
		requireRefused(u)
		u.crash("credd")
		requireRefused(u)
		u.must("restart", "vm")
		requireRefused(u)
		assert.Contains(u, u.must("events", "vm"), "used up its budget of 4000 tokens")
	})
	u.run("it can be raised, and taken away", func(u *user) {
		u.must("update", "vm", "--token-budget", "4.5k")
		u.sh(askModel("/v1/messages"))
		requireRefused(u)
		u.must("update", "vm", "--token-budget", "none")
		u.sh(askModel("/v1/messages"))
		u.must("rm", "-f", "vm")
		assert.Equal(u, model.Tally.Sum().Known(), u.used("vm").Known(), "the counts outlast the VM")
	})
}

func TestAReportHasTheTokensAndTheChangedFiles(t *testing.T) {
	u := newUser(t)
	model := mock.Model{Text: "done", Tally: &mock.Tally{}}
	flags := u.modelFlags(model)
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	var want []string
	for _, mode := range []string{"rw", "review", "clone"} {
		u.hostSh(mode, `echo 1 >old; echo 1 >edited; echo 1 >same; git init -q; git add .
			git -c user.name=T -c user.email=t@example.test commit -qm first`)
		flags = append(flags, "--share", u.path(mode)+":/"+mode+":"+mode)
		want = append(want, mode+"/old deleted", mode+"/edited modified", mode+"/sub/new added")
	}
	script := `curl -s -H "X-Api-Key: $KEY" -d {} https://model.test/v1/messages
		for mode in rw review clone; do cd /$mode; rm old; echo 2 >edited; mkdir sub; echo 1 >sub/new
			echo 1 >same; echo 1 >brief; rm brief; done`
	r := u.quoll(slices.Concat(
		[]string{"run", "--name", "job", "--image", "debian", "--report", "report.json"}, flags,
		[]string{"--", "sh", "-ec", script})...)
	require.Zero(t, r.status, r.stderr)
	assert.Contains(t, r.stderr, fmt.Sprintf("1 model request used %d tokens", model.Tally.Sum().Known()))

	report := decode[struct {
		Usage      []usageRow
		Changed    []struct{ Share, Path, Change string }
		Incomplete bool
	}](u, u.read("report.json"))
	assert.Equal(t, []usageRow{{VM: "job", Host: "model.test", Model: "mock", Counts: model.Tally.Sum()}}, report.Usage)
	assert.False(t, report.Incomplete)
	var changed []string
	for _, file := range report.Changed {
		changed = append(changed, filepath.Base(file.Share)+"/"+file.Path+" "+file.Change)
	}
	assert.ElementsMatch(t, want, changed)

	timeline := u.must("events", "job", "--timeline")
	assert.Regexp(t, `file +\S+/clone/old \(deleted in checkpoint \d\)`, timeline)
	assert.Regexp(t, `file +\S+/rw/sub/new \(added since checkpoint \d\)`, timeline)
}

func TestAReportListsMoreFilesThanOneMessageHolds(t *testing.T) {
	u := newUser(t)
	const count = 300
	deep := strings.Repeat(strings.Repeat("d", 200)+"/", 5)
	for i := range count {
		u.write(fmt.Sprint("work/", deep, i), "")
	}
	u.must("run", "--name", "job", "--share", "work:/work:rw", "--report", "report.json",
		"--", "sh", "-c", "rm -r /work/*")
	report := decode[struct{ Changed []struct{ Path string } }](u, u.read("report.json"))
	assert.Len(t, report.Changed, count)
	timeline := u.must("events", "job", "--timeline")
	assert.Equal(t, 100, strings.Count(timeline, "(deleted since"))
	assert.Contains(t, timeline, "200 more files changed")
}
