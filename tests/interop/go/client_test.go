package interop

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
)

// client is a go-amqp session that fails its test on any error.
type client struct {
	*testing.T
	ctx     context.Context
	conn    *amqp.Conn
	session *amqp.Session
}

// start begins a test, which runs beside the others on addresses of its own.
func start(t *testing.T, options *amqp.ConnOptions) *client {
	t.Parallel()
	return connect(t, options)
}

func connect(t *testing.T, options *amqp.ConnOptions) *client {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	c := &client{T: t, ctx: ctx}
	var err error
	c.conn, err = amqp.Dial(ctx, os.Getenv("BROKER_URL"), options)
	c.check(err)
	t.Cleanup(func() { c.check(c.conn.Close()) })
	c.session, err = c.conn.NewSession(ctx, nil)
	c.check(err)
	return c
}

// unique makes an address that no other test uses. The first word picks its settings in broker.toml.
func unique(firstWord string) string {
	return firstWord + "." + rand.Text()
}

func message(body string, annotations amqp.Annotations) *amqp.Message {
	return &amqp.Message{Data: [][]byte{[]byte(body)}, Annotations: annotations}
}

func (c *client) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *client) equal(got, want any) {
	c.Helper()
	if !reflect.DeepEqual(got, want) {
		c.Fatalf("got %#v, want %#v", got, want)
	}
}

func (c *client) refused(err error, want amqp.ErrCond) {
	c.Helper()
	var refusal *amqp.Error
	if !errors.As(err, &refusal) || refusal.Condition != want {
		c.Fatalf("got %v, want %s", err, want)
	}
}

func (c *client) notBefore(due time.Time) {
	c.Helper()
	if early := time.Until(due.Truncate(time.Millisecond)); early > 0 {
		c.Fatalf("the message came %v early", early)
	}
}

func (c *client) sender(address string, options *amqp.SenderOptions) *amqp.Sender {
	c.Helper()
	sender, err := c.session.NewSender(c.ctx, address, options)
	c.check(err)
	return sender
}

func (c *client) receiver(address string, options *amqp.ReceiverOptions) *amqp.Receiver {
	c.Helper()
	receiver, err := c.session.NewReceiver(c.ctx, address, options)
	c.check(err)
	return receiver
}

func (c *client) send(sender *amqp.Sender, body string, annotations amqp.Annotations) {
	c.Helper()
	c.check(sender.Send(c.ctx, message(body, annotations), nil))
}

// take receives the next message, which must have this body, and leaves it unsettled.
func (c *client) take(receiver *amqp.Receiver, body string) *amqp.Message {
	c.Helper()
	received, err := receiver.Receive(c.ctx, nil)
	c.check(err)
	c.equal(string(received.GetData()), body)
	return received
}

// holds checks all that a queue has ready, by reading up to a marker sent behind it.
func (c *client) holds(queue string, bodies ...string) {
	c.Helper()
	c.send(c.sender(queue, nil), "marker", nil)
	receiver := c.receiver(queue, nil)
	for _, body := range append(bodies, "marker") {
		c.check(receiver.AcceptMessage(c.ctx, c.take(receiver, body)))
	}
	c.check(receiver.Close(c.ctx))
}
