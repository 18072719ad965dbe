//! `ironkeeper ban` and `ironkeeper unban`.

use anyhow::anyhow;
use ipnet::IpNet;
use jiff::{Span, SpanRelativeTo, Unit};

use super::exit::{DEGRADED, ExitError};
use super::output::{Output, printable, write_table};
use super::target::Target;
use crate::admin::control::{BanReport, Request};
use crate::config::parse_network;

#[derive(clap::Args)]
pub struct BanOptions {
    #[command(flatten)]
    target: Target,

    /// An IP address, or a network such as 10.1.2.0/24
    #[arg(value_parser = parse_network, required_unless_present = "list", requires = "seconds")]
    address: Option<IpNet>,

    /// How long, such as 30s, 10m, 2h or 1d
    #[arg(long = "for", value_name = "TIME", value_parser = parse_seconds)]
    seconds: Option<u64>,

    /// Only show the bans that are in force
    #[arg(long, conflicts_with_all = ["address", "seconds"])]
    list: bool,

    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct UnbanOptions {
    #[command(flatten)]
    target: Target,

    /// The address or network, as it was banned
    #[arg(value_parser = parse_network)]
    address: IpNet,

    #[command(flatten)]
    output: Output,
}

fn parse_seconds(text: &str) -> Result<u64, &'static str> {
    let total = |it: Span| it.total((Unit::Second, SpanRelativeTo::days_are_24_hours()));
    let seconds = text.parse().and_then(total).ok().filter(|it| *it > 0.0);
    let seconds = seconds.ok_or("expected a time with its unit, such as 30s, 10m, 2h or 1d")?;
    Ok(seconds.ceil() as u64)
}

pub fn ban(options: &BanOptions) -> Result<(), ExitError> {
    let Some((network, seconds)) = options.address.zip(options.seconds) else {
        return print(&options.target.ask(&Request::ListBans)?, &options.output);
    };
    let report = options.target.ask(&Request::Ban { network, seconds })?;
    print(&report, &options.output)?;
    match report.unanswered.iter().find(|it| !it.is_unreachable) {
        Some(member) => {
            let advice = "Keep the address from that member with a firewall";
            let cause = anyhow!("the ban may not hold on server {}. {advice}", member.id);
            Err(ExitError(DEGRADED, cause))
        }
        None => Ok(()),
    }
}

pub fn unban(options: &UnbanOptions) -> Result<(), ExitError> {
    print(
        &options.target.ask(&Request::Unban(options.address))?,
        &options.output,
    )
}

fn print(report: &BanReport, output: &Output) -> Result<(), ExitError> {
    Ok(output.print(report, |out| {
        let rows = report
            .bans
            .iter()
            .map(|it| [it.network.to_string(), it.until.clone()]);
        match report.bans.is_empty() {
            true => writeln!(out, "Nobody is banned.")?,
            false => write_table(out, ["BANNED", "UNTIL"], rows)?,
        }
        report.unanswered.iter().try_for_each(|member| {
            let when = if member.is_unreachable {
                "To be told when it is back"
            } else {
                "Not told"
            };
            writeln!(out, "{when}: {}.", printable(&member.to_string()))
        })
    })?)
}
