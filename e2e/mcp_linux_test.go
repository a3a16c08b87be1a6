package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
)

// toolArguments and toolResult have the fields of every tool.
type toolArguments struct {
	Sandbox string   `json:"sandbox,omitempty"`
	Command string   `json:"command,omitempty"`
	Stdin   string   `json:"stdin,omitempty"`
	Seconds int      `json:"timeout_seconds,omitempty"`
	Path    string   `json:"path,omitempty"`
	Content string   `json:"content,omitempty"`
	Base64  bool     `json:"base64,omitempty"`
	Offset  int      `json:"offset,omitempty"`
	Host    string   `json:"host_path,omitempty"`
	Guest   string   `json:"sandbox_path,omitempty"`
	Allow   []string `json:"allow,omitempty"`
}

type toolResult struct {
	Sandbox, Stdout, Stderr, Content string
	Sandboxes, Blocked               []string
	Truncated, Base64                bool
	Status                           int  `json:"exit_status"`
	TimedOut                         bool `json:"timed_out"`
	Next                             int  `json:"next_offset"`

	failure string
}

func TestMCP(t *testing.T) {
	u := newUser(t)
	granted, other := u.serve("127.0.0.1", mock.Say("granted")), u.serve("127.0.0.1", mock.Say("other"))
	u.write("exchange/in/file", "from the host")
	u.write("outside/canary", "canary")
	u.boot("--memory", "256M")
	server := u.command("mcp", "--memory", "256M", "--allow", fmt.Sprint("host:", granted.Port), "--files", "exchange")
	server.Stderr = t.Output()
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil)
	session, err := client.Connect(t.Context(), &mcp.CommandTransport{Command: server}, nil)
	require.NoError(t, err)
	defer session.Close()
	call := func(tool string, args toolArguments) toolResult {
		answer, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: args})
		if err != nil {
			return toolResult{failure: err.Error()}
		}
		text := answer.Content[0].(*mcp.TextContent).Text
		if answer.IsError {
			return toolResult{failure: text}
		}
		return decode[toolResult](u, text)
	}
	create := func(u *user) string {
		r := call("create_sandbox", toolArguments{})
		require.NotEmpty(u, r.Sandbox, r.failure)
		return r.Sandbox
	}
	box := create(u)
	require.Equal(t, []string{box}, call("list_sandboxes", toolArguments{}).Sandboxes)
	run := func(script string) toolResult {
		return call("run_command", toolArguments{Sandbox: box, Command: script})
	}

	u.run("commands, with bounded output and time", func(u *user) {
		assert.Equal(u, toolResult{Stdout: "in", Stderr: "err\n", Status: 3},
			call("run_command", toolArguments{Sandbox: box, Command: "cat; echo err >&2; exit 3", Stdin: "in"}))
		r := run("echo first; head -c 5000000 /dev/zero | tr '\\0' x; echo last")
		assert.True(u, r.Truncated)
		assert.Less(u, len(r.Stdout), 33<<10)
		assert.True(u, strings.HasPrefix(r.Stdout, "first") && strings.HasSuffix(r.Stdout, "last\n"))
		assert.True(u, call("run_command", toolArguments{Sandbox: box, Command: "sleep 1000", Seconds: 1}).TimedOut)
	})
	u.run("files", func(u *user) {
		text := "x" + strings.Repeat("é", 20_000)
		written := call("write_file", toolArguments{Sandbox: box, Path: "/new folder/text", Content: text})
		require.Empty(u, written.failure)
		first := call("read_file", toolArguments{Sandbox: box, Path: "/new folder/text"})
		second := call("read_file", toolArguments{Sandbox: box, Path: "/new folder/text", Offset: first.Next})
		assert.Equal(u, text, first.Content+second.Content)
		call("write_file", toolArguments{Sandbox: box, Path: "/binary", Content: "/wD+", Base64: true})
		assert.Equal(u, toolResult{Content: "/wD+", Base64: true},
			call("read_file", toolArguments{Sandbox: box, Path: "/binary"}))
		assert.Contains(u, call("read_file", toolArguments{Sandbox: box, Path: "/none"}).failure, "no such file")

		require.Empty(u, call("copy_in", toolArguments{Sandbox: box, Host: "in", Guest: "/copy"}).failure)
		run("ln -s " + u.path("outside") + " /copy/link")
		require.Empty(u, call("copy_out", toolArguments{Sandbox: box, Host: "out", Guest: "/copy"}).failure)
		assert.Equal(u, "from the host", u.read("exchange/out/file"))
	})
	u.run("it grants nothing beyond its flags", func(u *user) {
		const fetch = "wget -qO- http://host.quoll.internal:"
		r := run(fmt.Sprint(fetch, granted.Port, "; ", fetch, other.Port))
		assert.True(u, r.Stdout == "granted" && len(r.Blocked) == 1, r)
		wider := toolArguments{Allow: []string{fmt.Sprint("host:", other.Port)}}
		assert.NotEmpty(u, call("create_sandbox", wider).failure)
		assert.Zero(u, other.Connections())
		for _, tool := range []string{"copy_in", "copy_out"} {
			paths := []string{
				"../outside/canary", u.path("outside/canary"), "out/link/canary", "out/link/", "out/link/.",
				"in/../../outside",
			}
			for _, path := range paths {
				assert.NotEmpty(u, call(tool, toolArguments{Sandbox: box, Host: path, Guest: "/binary"}).failure,
					"%s %s", tool, path)
			}
		}
		assert.Equal(u, "canary", u.read("outside/canary"))
		assert.NoFileExists(u, u.path("outside/binary"))
		assert.Contains(u, call("run_command", toolArguments{Sandbox: "vm", Command: "true"}).failure,
			"no such sandbox")
		assert.Contains(u, call("remove_sandbox", toolArguments{Sandbox: "vm"}).failure, "no such sandbox")
		assert.Empty(u, u.journalled(audit.EventExec))
	})
	others := func(u *user, known ...string) (running []string) {
		for _, listed := range decode[[]vmStatus](u, u.must("ls", "--json")) {
			if listed.State == "running" && !slices.Contains(known, listed.Name) {
				running = append(running, listed.Name)
			}
		}
		return running
	}
	awaitSpare := func(u *user, known ...string) string {
		u.eventually("there is one spare", func() bool { return len(others(u, known...)) == 1 })
		return others(u, known...)[0]
	}
	var second, third string
	u.run("the next sandbox is started ahead, and is fresh", func(u *user) {
		spare := awaitSpare(u, "vm", box)
		early := call("run_command", toolArguments{Sandbox: spare, Command: "true"})
		assert.Contains(u, early.failure, "no such sandbox")
		second = create(u)
		assert.Equal(u, spare, second)
		assert.Equal(u, 1, call("run_command", toolArguments{Sandbox: second, Command: "test -e /binary"}).Status)

		stopped := awaitSpare(u, "vm", box, second)
		u.must("stop", "-f", stopped)
		third = create(u)
		assert.NotEqual(u, stopped, third)
		assert.Equal(u, "up\n", call("run_command", toolArguments{Sandbox: third, Command: "echo up"}).Stdout)
	})
	u.run("sandboxes end when they are removed, and with the server", func(u *user) {
		spare := awaitSpare(u, "vm", box, second, third)
		assert.Empty(u, call("remove_sandbox", toolArguments{Sandbox: box}).failure)
		assert.ElementsMatch(u, []string{"vm", second, third, spare}, others(u))
		assert.NoError(u, session.Close())
		assert.Len(u, decode[[]vmStatus](u, u.must("ls", "--json")), 1)
	})
}
