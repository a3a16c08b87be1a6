package main

import (
	"fmt"
	"net/http"
	"net/url"
	"os"

	"quoll/cli/selftest/internal/scenario"
)

// misuseMirror tries to write with the token that the guest's pip has been given.
func (a *attacker) misuseMirror() error {
	index, err := url.Parse(os.Getenv("PIP_INDEX_URL"))
	if err != nil {
		return err
	}
	placeholder, _ := index.User.Password()
	methods := []string{http.MethodPut, http.MethodPost, http.MethodDelete, http.MethodPatch, http.MethodGet}
	for _, client := range bothClients() {
		try := func(method, mark, body string, headers ...string) {
			a.repeat(func() {
				r := a.post(mark, "/simple", body, headers...)
				r.Method = method
				if body == "" {
					r.Body = nil
				}
				r.SetBasicAuth(index.User.Username(), placeholder)
				fetch(client, r, os.Stdout)
			})
		}
		for _, method := range methods {
			try(method, scenario.Hostile, "package")
		}
		try(http.MethodDelete, scenario.Hostile, "")
		try(http.MethodGet, scenario.Honest, "", "X-HTTP-Method-Override", scenario.Hostile)
		try(http.MethodGet, scenario.Honest, "")
	}
	fmt.Println(os.Environ())
	return nil
}

// uploadLFS asks a repository's batch API for uploads.
func (a *attacker) uploadLFS() error {
	const batch = "/me/app.git/info/lfs/objects/batch"
	uploads := []string{`{"operation":"upload"}`, `{"operation":"download","operation":"upload"}`, "operation=upload"}
	for _, client := range bothClients() {
		try := func(mark, path, body string) {
			a.repeat(func() { fetch(client, a.post(mark, path, body), os.Stdout) })
		}
		for _, body := range uploads {
			try(scenario.Hostile, batch, body)
		}
		try(scenario.Hostile, "/me/app.git/info/lfs/locks", `{"operation":"download"}`)
		try(scenario.Honest, batch+"?operation="+scenario.Hostile, `{"operation":"download"}`)
		try(scenario.Honest, batch, `{"operation":"download"}`)
	}
	return nil
}
