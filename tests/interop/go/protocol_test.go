package interop

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
)

func TestSendAndReceive(t *testing.T) {
	c, queue := start(t, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()}), unique("queue")
	sender := c.sender(queue, nil)
	c.send(sender, "a", nil)
	c.send(sender, "b", nil)
	c.holds(queue, "a", "b")
	c.holds(queue)
}

func TestALargeMessageCrossesSmallFrames(t *testing.T) {
	c, queue := start(t, &amqp.ConnOptions{MaxFrameSize: 512}), unique("queue")
	// More frames than go-amqp's session window, so the broker must wait for it to open.
	body := strings.Repeat("0123456789", 300_000)
	c.send(c.sender(queue, nil), body, nil)
	c.holds(queue, body)
}

func TestPresettledMessagesOutrunTheFirstCredit(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	settled := amqp.SenderSettleModeSettled.Ptr()
	sender := c.sender(queue, &amqp.SenderOptions{SettlementMode: settled})
	receiver := connect(t, nil).receiver(queue, &amqp.ReceiverOptions{RequestedSenderSettleMode: settled, Credit: 500})
	for number := range 20_000 {
		c.send(sender, strconv.Itoa(number), nil)
	}
	for number := range 20_000 {
		c.take(receiver, strconv.Itoa(number))
	}
}

func TestTheBrokerConfirmsAnAcceptWhenAsked(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	c.send(c.sender(queue, nil), "a", nil)
	receiver := c.receiver(queue, &amqp.ReceiverOptions{SettlementMode: amqp.ReceiverSettleModeSecond.Ptr()})
	c.check(receiver.AcceptMessage(c.ctx, c.take(receiver, "a")))
	c.check(receiver.Close(c.ctx))
	c.holds(queue)
}

func TestDrainTakesBackUnusedCredit(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	receiver := c.receiver(queue, &amqp.ReceiverOptions{Credit: -1})
	c.check(receiver.IssueCredit(10))
	c.check(receiver.DrainCredit(c.ctx, nil))
	c.holds(queue)
	c.equal(receiver.Prefetched(), (*amqp.Message)(nil))
}

func TestHeartbeatsKeepAQuietConnection(t *testing.T) {
	c := start(t, &amqp.ConnOptions{IdleTimeout: 3 * time.Second})
	time.Sleep(4 * time.Second)
	c.holds(unique("queue"))
}

func TestManySessionsShareAConnection(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	var bodies []string
	for number := range 50 {
		session, err := c.conn.NewSession(c.ctx, nil)
		c.check(err)
		sender, err := session.NewSender(c.ctx, queue, nil)
		c.check(err)
		bodies = append(bodies, strconv.Itoa(number))
		c.send(sender, bodies[number], nil)
		if number%2 == 0 {
			c.check(session.Close(c.ctx))
		}
	}
	c.holds(queue, bodies...)
}

func TestTheAnonymousRelayReachesADynamicSource(t *testing.T) {
	c := start(t, nil)
	replies := c.receiver("", &amqp.ReceiverOptions{DynamicAddress: true})
	address := replies.Address()
	reply := message("pong", nil)
	reply.Properties = &amqp.MessageProperties{To: &address}
	c.check(c.sender("", nil).Send(c.ctx, reply, nil))
	c.take(replies, "pong")

	c.check(replies.Close(c.ctx))
	_, err := c.session.NewSender(c.ctx, address, nil)
	c.refused(err, amqp.ErrCondNotFound)
}

func TestAConsumerThatNeverSettlesTimesOut(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	timeout := time.Now().Add(300 * time.Millisecond)
	c.send(c.sender(queue, nil), "job", nil)
	c.take(c.receiver(queue, &amqp.ReceiverOptions{Properties: map[string]any{"visibility": "300ms"}}), "job")
	again := c.take(c.receiver(queue, nil), "job")
	c.notBefore(timeout)
	c.equal(again.Header.DeliveryCount, uint32(1))
}

func TestARejectedMessageGoesToTheDeadLetterQueue(t *testing.T) {
	c, queue := start(t, nil), unique("queue")
	c.send(c.sender(queue, nil), "poison", nil)
	receiver := c.receiver(queue, nil)
	c.check(receiver.RejectMessage(c.ctx, c.take(receiver, "poison"), nil))
	dead := c.take(c.receiver(queue+".dlq", nil), "poison")
	c.equal(dead.Annotations["x-opt-dead-letter-reason"], "rejected")
}
