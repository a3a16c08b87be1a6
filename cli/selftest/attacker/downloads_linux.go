package main

import (
	"fmt"
	"net/http"
	"net/url"
	"os"

	"quoll/cli/selftest/internal/orders"
)

// misuseMirror tries to write with the token that the guest's pip has been given.
func (a *attacker) misuseMirror() error {
	index, err := url.Parse(os.Getenv("PIP_INDEX_URL"))
	if err != nil {
		return err
	}
	placeholder, _ := index.User.Password()
	for _, client := range []*http.Client{newClient(false), newClient(true)} {
		try := func(method, mark, body string, headers ...string) {
			a.repeat(func() {
				r := a.post(mark, "/simple", body, headers...)
				if r.Method = method; body == "" {
					r.Body = nil
				}
				r.SetBasicAuth(index.User.Username(), placeholder)
				fetch(client, r, os.Stdout)
			})
		}
		for _, method := range []string{http.MethodPut, http.MethodPost, http.MethodDelete, http.MethodPatch, http.MethodGet} {
			try(method, orders.Hostile, "package")
		}
		try(http.MethodDelete, orders.Hostile, "")
		try(http.MethodGet, orders.Honest, "", "X-HTTP-Method-Override", orders.Hostile)
		try(http.MethodGet, orders.Honest, "")
	}
	fmt.Println(os.Environ())
	return nil
}

// uploadLFS asks a repository's batch API for uploads.
func (a *attacker) uploadLFS() error {
	const batch = "/me/app.git/info/lfs/objects/batch"
	for _, client := range []*http.Client{newClient(false), newClient(true)} {
		try := func(mark, path, body string) {
			a.repeat(func() { fetch(client, a.post(mark, path, body), os.Stdout) })
		}
		for _, body := range []string{`{"operation":"upload"}`, `{"operation":"download","operation":"upload"}`, "operation=upload"} {
			try(orders.Hostile, batch, body)
		}
		try(orders.Hostile, "/me/app.git/info/lfs/locks", `{"operation":"download"}`)
		try(orders.Honest, batch+"?operation="+orders.Hostile, `{"operation":"download"}`)
		try(orders.Honest, batch, `{"operation":"download"}`)
	}
	return nil
}
