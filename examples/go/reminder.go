// Schedules two reminders, moves one, cancels the other, and waits.
//
//	go run . [URL [QUEUE]]
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/Azure/go-amqp"
)

func reminder(scheduleID, text string, delay time.Duration) *amqp.Message {
	return &amqp.Message{Value: text, Annotations: amqp.Annotations{
		"x-opt-schedule-id":    scheduleID,
		"x-opt-delivery-delay": delay.Milliseconds(),
	}}
}

func run(ctx context.Context, url, queue string) error {
	conn, err := amqp.Dial(ctx, url, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	sender, err := session.NewSender(ctx, queue, nil)
	if err != nil {
		return err
	}
	for _, message := range []*amqp.Message{
		reminder("dentist", "Dentist", time.Hour),
		reminder("lunch", "Lunch", time.Minute),
		// The same id replaces the message that is still pending.
		reminder("dentist", "Dentist, moved up", 2*time.Second),
		// Send fails with amqp:not-found if it is too late to cancel.
		{Annotations: amqp.Annotations{"x-opt-schedule-cancel": "lunch"}},
	} {
		if err := sender.Send(ctx, message, nil); err != nil {
			return err
		}
	}

	receiver, err := session.NewReceiver(ctx, queue, nil)
	if err != nil {
		return err
	}
	message, err := receiver.Receive(ctx, nil)
	if err != nil {
		return err
	}
	fmt.Println(message.Value)
	if err := receiver.AcceptMessage(ctx, message); err != nil {
		return err
	}
	return receiver.Close(ctx)
}

func main() {
	arguments := []string{"amqp://127.0.0.1:5672", "reminders"}
	copy(arguments, os.Args[1:])
	if err := run(context.Background(), arguments[0], arguments[1]); err != nil {
		log.Fatal(err)
	}
}
