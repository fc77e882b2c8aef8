package interop

import (
	"os"
	"os/exec"
	"testing"
)

func TestTheExampleRuns(t *testing.T) {
	c := start(t, nil)
	example := exec.CommandContext(c.ctx, "go", "run", "-buildvcs=false", ".", os.Getenv("BROKER_URL"), unique("queue"))
	example.Dir, example.Stderr = "../../../examples/go", os.Stderr
	output, err := example.Output()
	c.check(err)
	if string(output) != "Dentist, moved up\n" {
		t.Fatalf("it printed %q", output)
	}
}
