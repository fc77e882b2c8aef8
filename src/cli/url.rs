//! The `--url` option.

/// Kept as text until it is used, because clap's errors would quote the password.
#[derive(clap::Args)]
pub struct UrlOption {
    /// The broker, as amqp://[USER:PASSWORD@]HOST[:PORT]
    #[arg(long, help_heading = "Broker", default_value = "amqp://127.0.0.1:5672")]
    #[arg(env = "DUEMQ_URL", hide_env_values = true)]
    pub url: String,
}
