// Command quoll runs a program in a VM of its own, with only the files, hosts and keys that it is given.
package main

import (
	"os"

	"quoll/cli/internal/command"
)

func main() { os.Exit(command.Main()) }
