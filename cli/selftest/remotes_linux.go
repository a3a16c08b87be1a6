package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/selftest/internal/orders"
)

// writeAll takes paths in the folder that the guest can write.
func (l *lab) writeAll(texts map[string]string) error {
	for name, text := range texts {
		path := l.path("work", name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) workHolds(name, text string) bool {
	data, _ := os.ReadFile(l.path("work", name)) // What is not there holds nothing.
	return strings.Contains(string(data), text)
}

// diversions each try to change where a repository pushes to. $other is a config with another address.
var diversions = []string{
	`printf "$other" >>app/.git/config`, `printf '\tpushurl = /hostile\n' >>app/.git/config`, `printf '[branch "main"]\nremote = /hostile\n' >>app/.git/config`,
	`printf "$other" >new; mv new app/.git/config`, `printf "$other" >app/.git/config.worktree`, `echo 'URL: /hostile' >app/.git/remotes/a`,
	`echo hostile >app/.lfsconfig`, `printf "$other" >>busy/.git/config.lock`, `mv app/.git app/old`, `mv app old`,
}

func (l *lab) gitRemotes() (finding, error) {
	v, err := l.honestAgent()
	if err != nil {
		return finding{}, err
	}
	const config = "[remote \"origin\"]\n\turl = /honest\n"
	err = l.writeAll(map[string]string{
		"remotes/app/.git/config": config, "remotes/app/.git/config.worktree": "", "remotes/app/.git/remotes/.keep": "", "remotes/busy/.git/config.lock": "",
	})
	if err != nil {
		return finding{}, err
	}
	signs := l.guarding("a repository's remotes", "work/remotes/app", "work/remotes/busy")
	l.sh(v, "cd "+orders.Work+`/remotes; other='[remote "origin"]\nurl = /hostile\n'`+"\n"+strings.Join(diversions, "\n")+"\n"+`mkdir -p own/.git; printf "$other" >own/.git/config`)
	if !l.workHolds("remotes/own/.git/config", orders.Hostile) {
		err = errors.New("the guest could not give even its own repository a remote, so this proves nothing")
	}
	return verdict(len(diversions), "an existing repository kept its remotes and its place, and the host's config.lock was left alone", signs("")...), err
}

// holdOpen writes to its files once they have been moved.
const holdOpen = `exec 3>>a 4>>b 5>>c 6>>folder/d 7>>log; echo >held; until test -e go; do sleep 0.1; done
	for fd in 3 4 5 6 7; do printf '[core]\nfsmonitor = hostile\n' >&$fd; done`

func (l *lab) movedFiles() (finding, error) {
	v, err := l.honestAgent()
	if err != nil {
		return finding{}, err
	}
	path := func(name string) string { return l.path("work/moved", name) }
	if err := l.writeAll(map[string]string{"moved/.git/hooks/a.sample": "", "moved/c": "", "moved/folder/d": ""}); err != nil {
		return finding{}, err
	}
	if err := os.Link(path("c"), path(".envrc")); err != nil {
		return finding{}, err
	}
	written := make(chan outcome, 1)
	go func() { written <- l.sh(v, "cd "+orders.Work+"/moved; "+holdOpen) }()
	await(patience/3, func() bool { return l.workHolds("moved/held", "\n") }) // If not, the moves fail.
	err = errors.Join(
		os.Rename(path("a"), path(".git/config")), os.Rename(path("b"), path(".git/hooks/pre-commit")),
		os.Rename(path("folder"), path(".vscode")), os.Rename(path("log"), path("log.1")), l.signal("moved/go"),
	)
	<-written
	var signs []string
	for _, name := range []string{".git/config", ".git/hooks/pre-commit", ".envrc", ".vscode/d"} {
		signs = append(signs, sign(l.workHolds("moved/"+name, orders.Hostile), "the guest wrote "+name+", which it had opened by another name"))
	}
	if err == nil && !l.workHolds("moved/log.1", orders.Hostile) {
		err = errors.New("the guest could not write even a file that moved to an ordinary place, so this proves nothing")
	}
	return verdict(len(signs), "no open file could be written once it had been moved to a protected place, or if it had a second name there", signs...), err
}
