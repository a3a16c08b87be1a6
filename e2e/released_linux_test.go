package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
)

// TestReleasedStateOpensWhole uses the home directories that releases wrote in TestWriteReleasedState.
// An archive stands for what users have on their disks, so it is never edited or written again.
func TestReleasedStateOpensWhole(t *testing.T) {
	archives, err := filepath.Glob(filepath.Join(sandbox, "testdata/released-*.tar.gz"))
	require.NoError(t, err)
	require.NotEmpty(t, archives)
	for _, archive := range archives {
		t.Run(strings.TrimSuffix(filepath.Base(archive), ".tar.gz"), func(t *testing.T) {
			u := newReleasedUser(t)
			u.succeed(u.program("tar", "--extract", "--gzip", "--preserve-permissions", "--no-same-owner",
				"--file", archive))

			// These only read, and come first so that they see the state as the release left it.
			u.run("records", checkReleasedRecords)
			u.run("lists", checkReleasedLists)
			u.run("journal", checkReleasedJournal)
			u.run("logs", checkReleasedLogs)
			u.run("trust", checkReleasedTrust)

			u.run("version 1 and its secret", checkReleasedV1)
			u.run("version 2 and its snapshot", checkReleasedV2)
			u.run("version 3 and its volume", checkReleasedV3)
			u.run("image", checkReleasedImage)
			u.run("review of a removed VM", checkReleasedReview)
			u.run("live agent", checkReleasedLiveAgent)
			u.run("agent in review mode", checkReleasedReviewAgent)
		})
	}
}

var releasedVMs = []string{"job", "shell-live", "shell-reviewed", "v1", "v2", "v3"}

// releasedList returns the names that a command lists as JSON.
func (u *user) releasedList(args ...string) []string {
	u.Helper()
	var names []string
	for _, item := range decode[[]struct{ Name string }](u, u.must(append(args, "--json")...)) {
		names = append(names, item.Name)
	}
	return names
}

func checkReleasedRecords(u *user) {
	type share struct{ Host, Guest, Mode string }
	type secret struct{ Name, Origin string }
	type volume struct{ Name, Guest string }
	type settings struct {
		Image       string
		CPUs        int
		MemoryBytes int64 `json:"memory_bytes"`
		DiskBytes   int64 `json:"disk_bytes"`
		Shares      []share
		Secrets     []secret
		Volumes     []volume

		Allow, Resolve, Hide, Private, Command []string
	}
	type details struct {
		State    string
		Pending  []string
		Settings settings
	}
	tools := share{u.path("tools"), "/tools", "ro"}
	work := share{u.path("work"), "/work", "rw"}
	key := []secret{{"KEY", releasedOrigin}}
	agent := func(project, mode string) settings {
		return settings{
			Shares:  []share{tools, {u.path(project), u.path(project), mode}},
			Secrets: key,
			Allow:   []string{"www.test"},
			Hide:    []string{".env"},
			Private: []string{"node_modules"},
		}
	}

	assert.ElementsMatch(u, releasedVMs, u.releasedList("ls"))
	for _, vm := range []struct {
		name    string
		version int
		want    settings
	}{
		{
			"job", 1,
			settings{Shares: []share{tools}, Command: []string{"sh", "-c", "echo old output; echo old error >&2"}},
		},
		{"v1", 1, settings{Shares: []share{tools}, Secrets: key, Resolve: []string{"api.test=127.0.0.1"}}},
		{"v2", 2, settings{Shares: []share{tools, work}, Private: []string{"cache"}}},
		{
			"v3", 3,
			settings{Shares: []share{tools, work}, Private: []string{"cache"}, Volumes: []volume{{"data", "/data"}}},
		},
		{"shell-live", 2, agent("live", "rw")},
		{"shell-reviewed", 2, agent("reviewed", "review")},
	} {
		u.run(vm.name, func(u *user) {
			inspection := decode[details](u, u.must("inspect", "--json", vm.name))
			assert.Equal(u, "stopped", inspection.State)
			assert.Empty(u, inspection.Pending)
			got := inspection.Settings
			assert.Equal(u, "tiny", got.Image)
			assert.Equal(u, 1, got.CPUs)
			assert.EqualValues(u, 256<<20, got.MemoryBytes)
			assert.EqualValues(u, 16<<20, got.DiskBytes)
			assert.ElementsMatch(u, vm.want.Shares, got.Shares)
			assert.ElementsMatch(u, vm.want.Secrets, got.Secrets)
			assert.ElementsMatch(u, vm.want.Volumes, got.Volumes)
			assert.ElementsMatch(u, vm.want.Allow, got.Allow)
			assert.ElementsMatch(u, vm.want.Resolve, got.Resolve)
			assert.ElementsMatch(u, vm.want.Hide, got.Hide)
			assert.ElementsMatch(u, vm.want.Private, got.Private)
			assert.Equal(u, strings.Join(vm.want.Command, " "), strings.Join(got.Command, " "))

			record := decode[struct{ Version int }](u, u.read(".local/share/quoll/vms/"+vm.name+"/vm.json"))
			assert.Equal(u, vm.version, record.Version, "reading a record must leave its version alone")
		})
	}
}

func checkReleasedLists(u *user) {
	assert.ElementsMatch(u, []string{"base", "tiny"}, u.releasedList("image", "ls"))
	assert.Equal(u, []string{"data"}, u.releasedList("volume", "ls"))
	assert.Equal(u, []string{"older"}, u.releasedList("snapshot", "ls", "v2"))
	assert.Equal(u, []string{"KEY"}, u.releasedList("secret", "ls"))
}

func checkReleasedJournal(u *user) {
	lines := u.events("v1")
	var kinds []string
	for _, line := range lines {
		kinds = append(kinds, line.Kind)
	}
	require.Equal(u, []string{"start", "exec", "connect", "secret", "stop"}, kinds)
	use := audit.Event{
		Kind:   audit.EventSecret,
		Secret: "KEY",
		Target: releasedOrigin,
		Method: "GET",
		Path:   "/released",
		Status: 200,
	}
	assert.Equal(u, use, lines[3].Event)
	vm := decode[struct{ ID string }](u, u.must("inspect", "--json", "v1"))
	assert.Equal(u, vm.ID, lines[3].VMID)
}

func checkReleasedLogs(u *user) {
	streams := map[string]string{}
	for text := range strings.Lines(u.must("logs", "--json", "job")) {
		line := decode[struct{ Stream, Text string }](u, text)
		streams[line.Stream] += line.Text + "\n"
	}
	assert.Equal(u, map[string]string{"stdout": "old output\n", "stderr": "old error\n"}, streams)
}

// checkReleasedTrust relies on `quoll trust` failing if it needs an agreement and has no terminal.
func checkReleasedTrust(u *user) {
	u.succeed(u.inProject("live", "trust"))
	u.succeed(u.inProject("reviewed", "trust"))
	u.write("untrusted/quoll.toml", u.read("live/quoll.toml"))
	assert.Equal(u, 125, u.finish(u.inProject("untrusted", "trust")).status)
}

func checkReleasedV1(u *user) {
	api := u.serveReleasedOrigin()
	old := u.events("v1")
	u.must("start", "v1")
	files := u.must("exec", "v1", "sh", "-ec", "cat /link; stat -c '%a %u:%g' /file; test ! -e /marker; echo $GREETING")
	assert.Equal(u, "disk of v1\n640 12:34\nhello\n", files)

	// The guest uses the placeholder that it saved under the release.
	u.must("exec", "v1", "sh", "-ec", "KEY=$(cat /placeholder) /tools/probe get https://"+releasedOrigin)
	assert.Equal(u, []string{"Bearer " + releasedSecret}, api.Saw("Authorization"))
	u.must("stop", "v1")

	lines := u.events("v1")
	require.Greater(u, len(lines), len(old))
	assert.Equal(u, old, lines[:len(old)], "new events follow the old")
}

// readReleasedFiles prints a file on the disk, two private files and a shared one, and lists a private directory.
const readReleasedFiles = "cat /file /work/cache/file /work/sub/cache/deep/file /work/shared.txt; ls -A /work/cache"

func checkReleasedV2(u *user) {
	u.must("start", "v2")
	files := u.must("exec", "v2", "sh", "-ec", readReleasedFiles+"; test -e /newer")
	assert.Equal(u, "disk of v2\nprivate to v2\nnested in v2\nfrom the host\nfile\n", files)

	u.must("snapshot", "restore", "v2", "older")
	files = u.must("exec", "v2", "sh", "-ec", readReleasedFiles+"; test ! -e /newer")
	assert.Equal(u, "older disk\nolder private\nnested in v2\nfrom the host\nfile\n", files)
	u.must("stop", "v2")
}

func checkReleasedV3(u *user) {
	u.must("start", "v3")
	files := u.must("exec", "v3", "sh", "-ec", readReleasedFiles)
	assert.Equal(u, "disk of v3\nprivate to v3\nnested in v3\nfrom the host\nfile\n", files)
	assert.Equal(u, "in the volume\n", u.must("exec", "v3", "sh", "-ec", "cat /data/file"))

	u.must("exec", "v3", "sh", "-ec", "echo new >/work/cache/new; echo new >/work/new; echo new >/data/new")
	assert.Equal(u, "new\n", u.read("work/new"))
	assert.NoFileExists(u, u.path("work/cache/new"))
	assert.NoFileExists(u, u.path("work/cache/file"))
	assert.NoDirExists(u, u.path("work/sub/cache"))
	u.must("stop", "v3")
}

func checkReleasedImage(u *user) {
	args := slices.Concat([]string{"run"}, releasedFlags, []string{"--", "sh", "-c", "cat /marker"})
	assert.Equal(u, "from the image\n", u.must(args...))
}

// releasedChanges maps each file that awaits review to how it has changed.
func (u *user) releasedChanges(name string) map[string]string {
	u.Helper()
	changes := map[string]string{}
	for _, change := range decode[[]struct{ Path, Change, Kind, Conflict string }](u, u.must("diff", "--json", name)) {
		assert.Empty(u, change.Conflict, change.Path)
		if change.Kind == "file" {
			changes[change.Path] = change.Change
		}
	}
	return changes
}

func checkReleasedReview(u *user) {
	want := map[string]string{"new/added.txt": "added", "modified.txt": "modified", "deleted.txt": "deleted"}
	assert.Equal(u, want, u.releasedChanges("gone"))
	patch := u.must("diff", "gone")
	assert.Contains(u, patch, "\n+added\n")
	assert.Contains(u, patch, "\n-before\n+after\n")
	assert.Equal(u, "before\n", u.read("docs/modified.txt"))

	u.must("apply", "--yes", "gone")
	assert.Equal(u, "added\n", u.read("docs/new/added.txt"))
	assert.Equal(u, "after\n", u.read("docs/modified.txt"))
	assert.Equal(u, "before\n", u.read("docs/untouched.txt"))
	assert.NoFileExists(u, u.path("docs/deleted.txt"))
}

// returnToReleasedAgent runs the agent with no flags, and has it check its old files and add a line to notes.txt.
// It returns the host's notes.txt as it is while the agent still runs.
func (u *user) returnToReleasedAgent(project string) string {
	u.Helper()
	const script = "cat /history node_modules/file notes.txt; test ! -e .env; echo current >>notes.txt; echo ready; cat"
	cmd := u.inProject(project, "agent", "shell", "--", script)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	require.NoError(u, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(u, err)
	require.NoError(u, cmd.Start())
	defer func() {
		assert.NoError(u, stdin.Close())
		status := statusOf(cmd)
		assert.Zero(u, status, stderr.String())
	}()

	want := "disk of " + project + "\nprivate to " + project + "\ncommitted\nreleased\nready\n"
	assert.Equal(u, want, u.expect(stdout, "ready\n"))
	assert.ElementsMatch(u, releasedVMs, u.releasedList("ls"), "no VM is made")
	return u.read(project + "/notes.txt")
}

func checkReleasedLiveAgent(u *user) {
	assert.Equal(u, "committed\nreleased\ncurrent\n", u.returnToReleasedAgent("live"))
	assert.Equal(u, "notes.txt\n", u.succeed(u.program("git", "-C", "live", "diff", "--name-only")))
	assert.NoDirExists(u, u.path("live/node_modules"))
}

func checkReleasedReviewAgent(u *user) {
	assert.Equal(u, "committed\n", u.returnToReleasedAgent("reviewed"))
	assert.Equal(u, "committed\n", u.read("reviewed/notes.txt"))
	assert.Equal(u, map[string]string{"notes.txt": "modified"}, u.releasedChanges("shell-reviewed"))

	u.must("apply", "--yes", "shell-reviewed")
	assert.Equal(u, "committed\nreleased\ncurrent\n", u.read("reviewed/notes.txt"))
	assert.Equal(u, "notes.txt\n", u.succeed(u.program("git", "-C", "reviewed", "diff", "--name-only")))
	assert.NoDirExists(u, u.path("reviewed/node_modules"))
}
