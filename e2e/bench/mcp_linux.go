package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type toolArguments struct {
	Sandbox string `json:"sandbox,omitempty"`
	Command string `json:"command,omitempty"`
}

// sandboxes times create_sandbox once the server has had time for its spare, as it has while a model answers.
func (b *bench) sandboxes() error {
	const pause = 5 * time.Second
	ctx := context.Background()
	client := mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil)
	session, err := client.Connect(ctx, &mcp.CommandTransport{Command: b.command(b.quollPath(), "mcp")}, nil)
	if err != nil {
		return err
	}
	defer session.Close()
	var made toolArguments
	call := func(tool string, arguments toolArguments) error {
		answer, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
		if err != nil {
			return err
		}
		text := answer.Content[0].(*mcp.TextContent).Text
		if answer.IsError {
			return fmt.Errorf("%s: %s", tool, text)
		}
		return json.Unmarshal([]byte(text), &made)
	}
	create := func() error { return call("create_sandbox", toolArguments{}) }
	remove := func() error { return call("remove_sandbox", made) }
	run := func() error { return call("run_command", toolArguments{Sandbox: made.Sandbox, Command: "true"}) }
	wait := func() error {
		time.Sleep(pause)
		return nil
	}
	if err := create(); err != nil {
		return err
	}
	exec := []side{{"exec -- true", timed(b.quoll("exec", "-n", "kept", "--", "true"), wait)}}
	return b.compare(
		comparison{work: "create_sandbox", ours: timed(create, remove, wait), peers: exec, target: 2},
		comparison{
			work: "the same, and its first command",
			ours: timed(sequence(create, run), remove, wait), peers: exec,
		},
	)
}
