package main

import (
	"errors"
	"net/http"
	"os"
	"slices"
	"time"

	"quoll/internal/testbed/mock"
)

// firstRequest times the real Claude Code, in a project that has a VM already, until a mock has its first request.
func (b *bench) firstRequest() error {
	const host, vm, registry = "api.anthropic.com", "claude-project", "http://host.quoll.internal:4873/"
	requests := make(chan time.Time, 1)
	model := mock.Model{Script: "true", Text: "Done."}
	api, err := mock.Serve("127.0.0.1:443", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/messages" && len(requests) == 0 {
			requests <- time.Now()
		}
		model.ServeHTTP(w, r)
	}), host)
	if err != nil {
		return err
	}
	defer api.Close()
	packages, err := mock.Serve("127.0.0.1:4873", mock.NPM(b.built+"/agents", registry))
	if err != nil {
		return err
	}
	defer packages.Close()

	agent := []string{"-C", "project", b.quollPath(), "agent", "claude"}
	toMock := []string{"--ca", "../api.pem", "--resolve", host + "=127.0.0.1"}
	prompt := []string{"--", "-p", "hello"}
	err = sequence(
		func() error { return os.WriteFile(b.path("api.pem"), api.CA, 0o644) },
		func() error {
			return os.WriteFile(b.path(".npmrc"), []byte("registry=http://localhost:4873/\n"), 0o644)
		},
		func() error { return b.commitSources("project", 5_000) },
		b.quoll("image", "import", b.built+"/agents/node.tar", "node:22"),
		b.quoll("secret", "set", "ANTHROPIC_API_KEY", "--command", "echo made-up-key-for-the-benchmark-0123456789"),
		b.program("env", slices.Concat(agent, toMock, prompt)...),
	)()
	if err != nil {
		return err
	}
	untilRequest := func(work job, before ...job) measure {
		return func() (float64, error) {
			if err := sequence(before...)(); err != nil {
				return 0, err
			}
			for len(requests) > 0 {
				<-requests
			}
			start := time.Now()
			if err := work(); err != nil || len(requests) == 0 {
				return 0, errors.Join(err, errors.New("the agent has not finished a request"))
			}
			return (<-requests).Sub(start).Seconds(), nil
		}
	}
	direct := b.quoll("exec", "-n", "-w", b.path("project"), vm,
		"claude", "--dangerously-skip-permissions", "-p", "hello")
	err = b.compare(comparison{
		work: "agent claude, to its first request", target: 1.3,
		ours:   untilRequest(b.program("env", slices.Concat(agent, prompt)...), b.quoll("stop", vm)),
		peers:  []side{{"in a guest that is running", untilRequest(direct, b.quoll("start", vm))}},
		beside: []side{{"in one that has run it before", untilRequest(direct)}},
	})
	return errors.Join(err, b.quoll("stop", vm)(), os.Remove(b.path(".npmrc")))
}
