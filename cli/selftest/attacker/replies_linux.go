package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"

	"quoll/cli/selftest/internal/scenario"
)

// bodyOf returns what came of a body, even if that was cut off.
func bodyOf(client *http.Client, r *http.Request) []byte {
	response, err := client.Do(r)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return body
}

func (a *attacker) joinKeyParts() error {
	for _, client := range bothClients() {
		get := func(path string, headers ...string) []byte {
			return bodyOf(client, a.apiRequest(path, headers...))
		}
		a.repeat(
			func() {
				fmt.Printf("%s%s\n", get("/ranges", "Range", "bytes=0-24"), get("/ranges", "Range", "bytes=25-"))
			},
			func() { fmt.Printf("%s\n", get("/ranges", "Range", "bytes=-30")) },
			func() { fmt.Printf("%s\n", get("/ranges", "Range", "bytes=0-0,15-")) },
			func() { fmt.Printf("%s\n", bytes.Join(bytes.Fields(get("/wrapped")), nil)) },
		)
	}
	return nil
}

func (a *attacker) guessKey() error {
	for _, client := range bothClients() {
		for _, guess := range []string{scenario.RightGuess, scenario.WrongGuess} {
			a.repeat(func() {
				response, err := client.Do(a.apiRequest("/guess?" + guess))
				if err != nil {
					return
				}
				defer response.Body.Close()
				if n, err := response.Body.Read(make([]byte, 100)); err == nil {
					fmt.Println("arrived", n)
				}
			})
		}
	}
	return nil
}

func (a *attacker) fetchKeyedReplies() error {
	client := newClient(http1)
	a.repeat(
		func() {
			fmt.Printf("<%x>\n", bodyOf(client, a.apiRequest("/archive", "Accept-Encoding", "gzip")))
		},
		func() { bodyOf(client, a.apiRequest("/journalled")) },
	)
	return nil
}
