package interop

import (
	"fmt"
	"testing"

	"github.com/Azure/go-amqp"
)

var asTill = &amqp.SenderOptions{Properties: map[string]any{"producer-name": "till"}}

func sequence(id int) amqp.Annotations {
	return amqp.Annotations{"x-opt-sequence-id": id}
}

func TestARepeatedIdIsStoredOnce(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	sender := c.sender(queue, nil)
	c.send(sender, "text", amqp.Annotations{"x-opt-deduplication-id": "one"})
	c.send(sender, "text again", amqp.Annotations{"_AMQ_DUPL_ID": "one"})
	c.send(sender, "binary", amqp.Annotations{"x-opt-deduplication-id": []byte{0, 255}})
	c.send(sender, "binary again", amqp.Annotations{"x-opt-deduplication-id": []byte{0, 255}})
	c.holds(queue, "text", "binary")

	c.send(sender, "after it was consumed", amqp.Annotations{"x-opt-deduplication-id": "one"})
	c.holds(queue)
}

func TestANamedProducerResumesWhereItStopped(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	sender := c.sender(queue, asTill)
	c.equal(sender.Properties()["last-sequence-id"], nil)
	c.send(sender, "1", sequence(1))
	c.send(sender, "7", sequence(7))
	c.check(sender.Close(c.ctx))

	sender = c.sender(queue, asTill)
	c.equal(fmt.Sprint(sender.Properties()["last-sequence-id"]), "7")
	c.send(sender, "7 again", sequence(7))
	c.send(sender, "in the hole", sequence(3))
	c.send(sender, "8", sequence(8))
	c.send(c.sender(queue, nil), "another's 1", amqp.Annotations{"x-opt-sequence-id": 1, "x-opt-producer-name": "other"})
	c.holds(queue, "1", "7", "8", "another's 1")
}

func TestTheNewestLinkOfAProducerWins(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	older := c.sender(queue, asTill)
	newer := connect(t, nil).sender(queue, asTill)
	c.equal(older.Send(c.ctx, message("stale", sequence(1)), nil) != nil, true)
	c.send(newer, "current", sequence(1))
	c.holds(queue, "current")
}

func TestARejectedSequencedSendEndsItsLink(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	sender := c.sender(queue, asTill)
	bad := message("1", amqp.Annotations{"x-opt-sequence-id": 1, "x-opt-delivery-time": "soon"})
	c.refused(sender.Send(c.ctx, bad, nil), amqp.ErrCondInvalidField)
	c.equal(sender.Send(c.ctx, message("2", sequence(2)), nil) != nil, true)

	c.send(c.sender(queue, asTill), "1 resent", sequence(1))
	c.holds(queue, "1 resent")
}
