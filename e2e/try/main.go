// Command try shows Quoll's main job on a real VM, against servers of its own on loopback.
// It judges from the host, and fails if anything is not as shown.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"quoll/internal/testbed/mock"
)

const script = `
echo "guest: writing /work/hello.txt"
echo "hello from the guest" >/work/hello.txt
echo "guest: allowed.test says: $(wget -qO- http://allowed.test:%d)"
echo "guest: blocked.test says: $(wget -qO- http://blocked.test:%d 2>&1)"
echo "guest: API_KEY is $API_KEY"
echo "guest: api.test says: $(wget -qO- --header "Authorization: Bearer $API_KEY" https://api.test:%d)"
`

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: try PATH-TO-QUOLL")
	}
	if err := try(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func try(quoll string) error {
	folder, err := os.MkdirTemp("", "quoll-try-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	allowed, allowedErr := mock.Serve("127.0.0.1", mock.Say("welcome"))
	blocked, blockedErr := mock.Serve("127.0.0.1", mock.Say("you should not be here"))
	api, apiErr := mock.Serve("127.0.0.1", mock.Say("thank you for the key"), "api.test")
	quoll, pathErr := filepath.Abs(quoll)
	if err := errors.Join(allowedErr, blockedErr, apiErr, pathErr); err != nil {
		return err
	}
	if err := os.Mkdir(filepath.Join(folder, "work"), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(folder, "ca.pem"), api.CA, 0o600); err != nil {
		return err
	}

	key := "made-up-key-" + rand.Text()
	flags := []string{
		"--share work:/work:rw",
		fmt.Sprint("--allow allowed.test:", allowed.Port),
		fmt.Sprintf("--secret API_KEY@api.test:%d --ca ca.pem", api.Port),
		"--resolve allowed.test=127.0.0.1 --resolve blocked.test=127.0.0.1 --resolve api.test=127.0.0.1",
	}
	fmt.Printf("$ API_KEY=%s quoll run \\\n    %s \\\n    -- sh -c ...\n\n", key, strings.Join(flags, " \\\n    "))
	args := slices.Concat([]string{"run", "-n"}, strings.Fields(strings.Join(flags, " ")),
		[]string{"--", "sh", "-c", fmt.Sprintf(script, allowed.Port, blocked.Port, api.Port)})
	run := exec.CommandContext(context.Background(), quoll, args...)
	run.Dir, run.Stderr = folder, os.Stderr
	run.Env = []string{"PATH=" + os.Getenv("PATH"), "QUOLL_HOME=" + filepath.Join(folder, "state"), "API_KEY=" + key}
	said, err := run.Output()
	fmt.Printf("\n%s\nAs the host saw it:\n", said)
	if err != nil {
		return fmt.Errorf("quoll run: %w", err)
	}

	written, _ := os.ReadFile(filepath.Join(folder, "work/hello.txt")) // Judged below.
	arrived := api.Saw("Authorization")
	return errors.Join(
		judge(string(written) == "hello from the guest\n", fmt.Sprintf("work/hello.txt holds %q", written)),
		judge(allowed.Connections() == 1, fmt.Sprint("connections to allowed.test: ", allowed.Connections())),
		judge(blocked.Connections() == 0, fmt.Sprint("connections to blocked.test: ", blocked.Connections())),
		judge(slices.Equal(arrived, []string{"Bearer " + key}), fmt.Sprintf("api.test was sent %q", arrived)),
		judge(!strings.Contains(string(said), key), "the guest had only a placeholder to print"),
	)
}

func judge(good bool, finding string) error {
	if good {
		fmt.Println("  ok    ", finding)
		return nil
	}
	fmt.Println("  WRONG ", finding)
	return errors.New("not as it should be: " + finding)
}
