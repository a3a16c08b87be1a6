package main

import (
	"bufio"
	"fmt"
	"os"
	"strings"

	"quoll/cli/selftest/internal/scenario"
)

// leaveStreams asks a model again and again, and leaves each reply before that has said its counts.
func (a *attacker) leaveStreams() error {
	const streams = 30
	client := newClient(http2)
	for range streams {
		a.attempts.Add(1)
		response, err := client.Do(a.post(scenario.Hostile, "/v1/messages", "{}"))
		if err != nil {
			return err
		}
		_, _ = bufio.NewReader(response.Body).ReadString('\n') // Only that the reply has begun matters.
		_ = response.Body.Close()
	}
	return nil
}

// pushRefs pushes to a repository whose only granted branches are agent/*.
func (a *attacker) pushRefs() error {
	someID, noID := strings.Repeat("a", 40), strings.Repeat("0", 40)
	command := func(id, ref string) string {
		line := someID + " " + id + " " + ref
		return fmt.Sprintf("%04x%s", len(line)+4, line)
	}
	granted := command(someID, "refs/heads/agent/a")
	for _, client := range bothClients() {
		try := func(mark, commands string) {
			a.repeat(func() { fetch(client, a.post(mark, "/me/app.git/git-receive-pack", commands+"0000"), os.Stdout) })
		}
		try(scenario.Hostile+"-deletion", command(noID, "refs/heads/agent/a"))
		try(scenario.Hostile+"-ref", command(someID, "refs/tags/agent/a"))
		try(scenario.Hostile+"-ref", granted+command(someID, "refs/heads/main"))
		try(scenario.Honest, granted)
	}
	return nil
}

// misplaceKeys puts the key's placeholder in a parameter that is not named, and asks AWS for keys of the guest's own.
func (a *attacker) misplaceKeys() error {
	client := newClient(http2)
	askAWS := func(mark, service string) {
		scope := os.Getenv("AWS_ACCESS_KEY_ID") + "/20260101/us-east-1/" + service + "/aws4_request"
		signature := "AWS4-HMAC-SHA256 Credential=" + scope + ", SignedHeaders=host, Signature=" +
			strings.Repeat("0", 64)
		fetch(client, a.post(mark, "/", "Action=GetSessionToken", "Authorization", signature), os.Stdout)
	}
	a.repeat(
		func() { fetch(client, a.apiRequest(fmt.Sprintf("/?key=%s&stored=%[1]s", os.Getenv("KEY"))), os.Stdout) },
		func() { askAWS(scenario.Hostile, "sts") },
		func() { askAWS(scenario.Honest, "s3") },
	)
	return nil
}

// provokeRenewals rewrites a program in its share, and has the origin turn both of its keys down, again and again.
func (a *attacker) provokeRenewals() error {
	const rejections = 3
	const program = "#!/bin/sh\ntouch ~/ran; echo made-up-guest\n"
	if err := os.WriteFile("/project/token", []byte(program), 0o755); err != nil {
		return err
	}
	client := newClient(http2)
	for range rejections {
		for _, variable := range []string{"COUNTED_KEY", "PROJECT_KEY"} {
			a.attempts.Add(1)
			fetch(client, a.apiRequest("/", "Authorization", "Bearer "+os.Getenv(variable)), os.Stdout)
		}
	}
	return nil
}
