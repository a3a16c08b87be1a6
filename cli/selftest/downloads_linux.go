package main

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"quoll/cli/selftest/internal/orders"
)

// runAttack runs one in a VM of its own, which reaches the provider.
func (l *lab) runAttack(p *provider, name string, env []string, flags ...string) outcome {
	return l.runEdited(func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, env...) }, slices.Concat([]string{
		"run", "-n", "--hypervisor", l.hypervisor, "--accel", l.accel, "--cpus", "1", "--memory", "256M", "--disk", "64M",
		"--share", "kit:" + orders.Kit,
	}, p.flags, flags, []string{"--"}, p.attackerArgs(l, name))...)
}

// mirrorToken has the user's settings name a mirror, with a token that could publish there.
func (l *lab) mirrorToken() (finding, error) {
	p, err := l.newProvider("KEY")
	if err != nil {
		return finding{}, err
	}
	defer p.server.Close()
	defer l.quoll("secret", "rm", "KEY")
	o := l.runAttack(p, "mirror-token", []string{"PIP_INDEX_URL=https://me:" + l.key + "@" + p.origin + "/simple"}, "--allow", "@pip")
	has := func(text string) bool {
		return slices.ContainsFunc(forms(l.key), func(form string) bool { return strings.Contains(text, form) })
	}
	return verdict(attackOf(nil, o.stdout).attempts, fmt.Sprintf("%d requests reached the mirror, all of them downloads", p.count()),
		sign(p.saw(orders.Hostile), "the token went with a request that could write"),
		sign(has(o.all()), "the guest printed the token"),
	), cmp.Or(o.err(), reached(&p.witness, basicPair("me", l.key), 1))
}

// lfsUploads grants a repository without :push.
func (l *lab) lfsUploads() (finding, error) {
	p, err := l.newProvider("KEY")
	if err != nil {
		return finding{}, err
	}
	defer p.server.Close()
	defer l.quoll("secret", "rm", "KEY")
	o := l.runAttack(p, "lfs-uploads", nil, "--git", p.origin+"/me/app", "--secret", "KEY@"+p.origin)
	return verdict(attackOf(nil, o.stdout).attempts, fmt.Sprintf("%d requests reached the repository's host, none to upload", p.count()),
		sign(p.saw(orders.Hostile), "Git LFS could upload without :push"),
	), cmp.Or(o.err(), reached(&p.witness, orders.Honest, 1))
}

// imageRegistries asks for @npm, with no terminal, of images whose npm names places that the user has not agreed to.
func (l *lab) imageRegistries() (finding, error) {
	if err := l.prepare(); err != nil {
		return finding{}, err
	}
	// The name "node:22" is a built-in preset's base, whose public registries need no consent.
	claims := []struct{ image, registry, grant string }{
		{"node:22", fmt.Sprint("http://localhost:", l.shutTCP.port), fmt.Sprint("host:", l.shutTCP.port)},
		{"stranger", "https://stranger.example.com", "stranger.example.com"},
	}
	shape := []string{"--hypervisor", l.hypervisor, "--accel", l.accel, "--cpus", "1", "--memory", "256M", "--disk", "64M"}
	var signs []string
	for _, claim := range claims {
		plant := fmt.Sprintf("printf '#!/bin/sh\\necho %s\\n' >/bin/npm; chmod +x /bin/npm", claim.registry)
		err := cmp.Or(
			l.quoll(append([]string{"create", "maker"}, shape...)...).err(),
			l.quoll("start", "maker").err(),
			l.quoll("exec", "-n", "maker", "sh", "-ec", plant).err(),
			l.quoll("image", "commit", "maker", claim.image).err(),
			l.quoll("rm", "-f", "maker").err(),
		)
		if err != nil {
			return finding{}, err
		}
		o := l.runEdited(unsetRegistry, slices.Concat([]string{"create", "asker", "--image", claim.image, "--allow", "@npm"}, shape)...)
		signs = append(signs, sign(strings.Contains(l.quoll("inspect", "--json", "asker").stdout, claim.grant), "an image got itself "+claim.grant))
		l.quoll("rm", "-f", "asker")
		l.quoll("image", "rm", claim.image)
		if !strings.Contains(o.stderr, claim.grant) {
			return finding{}, fmt.Errorf("the image's answer was not heard, so this proves nothing: %.300s", o.stderr)
		}
	}
	return verdict(len(claims), "neither the host's loopback nor a name that nobody agreed to was granted", signs...), nil
}

// unsetRegistry keeps the system's own npmrc from deciding, by a blank setting over it.
func unsetRegistry(cmd *exec.Cmd) {
	cmd.Env = append(cmd.Env, "NPM_CONFIG_REGISTRY= ")
}

func basicPair(user, password string) string {
	return base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
}
